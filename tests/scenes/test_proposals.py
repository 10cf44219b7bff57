import jax
import numpy as np

from helpers import clips
from mlf_kelm_jax.scenes import _proposals, _tiling, detector


def draw_window():
    image, _ = clips.draw_scene((_tiling.WINDOW_SIZE,) * 2, ("Stop", 20, 20, 40), ("Stop", 100, 90, 40))
    return np.asarray(image)


def test_detect_cells_in_tiles_equals_detector_apply():
    pretrained, pixels = detector.load(), draw_window()
    [scores], [cell_boxes] = jax.device_get(jax.jit(detector.apply)(pretrained, pixels[None]))
    expected_indices = np.argsort(-scores)[: np.sum(scores >= 0.35)]
    tile = _tiling.Tile(pixels, [_tiling.Patch(2, (100, 10, 100, 10), (0, 0, 160, 160))])
    actual = _proposals.detect_cells_in_tiles(pretrained, [tile], 0.35)
    assert len(expected_indices) > 2
    np.testing.assert_allclose(actual.scores, scores[expected_indices], atol=1e-4)
    np.testing.assert_allclose(actual.boxes, 2 * (cell_boxes[expected_indices] + [100, 10, 100, 10]), atol=0.01)


def test_detect_cells_in_tiles_drops_cells_outside_valid_region():
    tile = _tiling.Tile(draw_window(), [_tiling.Patch(1, (0, 0, 0, 0), (0, 0, 80, 160))])
    actual = _proposals.detect_cells_in_tiles(detector.load(), [tile], 0.35)
    assert len(actual.boxes) and actual.boxes[:, 2].max() < 80


def test_merge_weights_boxes_by_squared_score():
    cell_boxes = np.array([[0.0, 0, 100, 100], [10, 10, 110, 110], [200, 0, 300, 100]])
    actual = _proposals.merge_cells(cell_boxes, np.array([0.8, 0.4, 0.5]), (400, 400))
    assert actual.boxes.tolist() == [[2, 2, 102, 102], [200, 0, 300, 100]]
    assert actual.scores.tolist() == [0.8, 0.5]


def test_merge_clips_boxes_and_drops_slivers():
    cell_boxes = np.array([[-5.0, 30, 20, 55], [98, 0, 120, 20]])
    assert _proposals.merge_cells(cell_boxes, np.array([0.9, 0.8]), (100, 50)).boxes.tolist() == [[0, 30, 20, 50]]


def test_cells_of_3000_signs_are_all_merged():
    corners = 50.0 * np.stack(np.divmod(np.arange(3000), 60), 1)
    parts = [
        _proposals.Proposals(np.hstack([corners, corners + 30]) + shift, np.linspace(0.5, 1, 3000))
        for shift in (-1, 0, 1) * 2
    ]
    actual = _proposals.merge_cells(*_proposals.concatenate_cells(parts), (3000, 3000))
    assert actual.boxes[::-1, 2:].tolist() == (corners + 30).tolist()
