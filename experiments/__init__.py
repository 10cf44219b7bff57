"""The paper's experiments. Run `python -m experiments.gtsrb --help`."""
