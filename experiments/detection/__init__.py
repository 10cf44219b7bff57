"""The data, training, scoring and report of `experiments.gtsdb`."""
