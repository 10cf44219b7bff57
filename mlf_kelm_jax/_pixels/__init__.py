"""Convolution, contrast normalisation and resampling."""
