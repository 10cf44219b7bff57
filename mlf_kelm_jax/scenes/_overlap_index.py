"""Finds the boxes near a box, so that an image with thousands of signs does not take quadratic time."""

import numpy as np


class OverlapIndex:
    """Sorts (n, 4) boxes by their left edge."""

    def __init__(self, boxes: np.ndarray) -> None:
        self._order = np.argsort(boxes[:, 0], kind="stable")
        lefts, rights = boxes[self._order, 0], boxes[self._order, 2]
        self._starts = np.searchsorted(np.fmax.accumulate(rights), boxes[:, 0])
        self._stops = np.searchsorted(lefts, boxes[:, 2], side="right")

    def find_candidates(self, index: int) -> np.ndarray:
        """Returns the indices of some boxes, among which are all that overlap the box `index`."""
        return self._order[self._starts[index] : self._stops[index]]
