"""Builds and measures the classifiers of `--country`."""
