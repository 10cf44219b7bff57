"""The paper's experiments, and the classifiers that it compares."""
