"""The training and the evaluation of the reader of numbers."""
