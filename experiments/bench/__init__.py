"""The implementation of `experiments.benchmark`."""
