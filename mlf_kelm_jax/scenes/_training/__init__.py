"""Trains and fine-tunes the detector and its rescorer.

Throughout this package, `box_targets` is an (n, 5) array of x1, y1, x2, y2 and a loss weight. A weight of 0 marks an
ignored box, which the detector may either detect or miss.
"""
