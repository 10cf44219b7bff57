"""Measures mapping on surveyed signs: the implementation of `experiments.mapping`."""
