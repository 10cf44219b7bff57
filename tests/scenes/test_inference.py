import jax
import numpy as np
import pytest
from PIL import ExifTags, Image

from helpers.clips import draw_scene
from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import _inference, _proposals, boxes

THREE_SIGNS = ("Stop", 10, 20, 50), ("Parking", 100, 20, 40), ("Priority road", 200, 20, 14)


@pytest.fixture(scope="module")
def model():
    return recognizer.load()


@pytest.fixture(scope="module")
def pretrained_detector():
    return _inference.load_default_detector()


def get_names(model, signs):
    predictions = zip(signs.verdicts.labels, signs.verdicts.unknown, strict=True)
    return ["unknown" if is_unknown else model.class_names[label] for label, is_unknown in predictions]


def test_find_reports_signs_of_all_sizes_once(model):
    drawn_signs = ("Stop", 672, 384, 32), ("Give way", 40, 30, 330), ("Speed limit 30", 900, 60, 16)
    image, ground_truth_boxes = draw_scene((1000, 520), *drawn_signs, ("Parking", 640, 100, 60))
    signs = scenes.find(model, image)
    matches = boxes.match(signs.boxes, ground_truth_boxes, 0.7).tolist()
    name_by_index = dict(zip(matches, get_names(model, signs), strict=True))
    assert sorted(matches) == [0, 1, 2, 3]
    assert [name_by_index[index] for index in (0, 1, 3)] == ["Stop", "Give way", "unknown"]
    assert np.all(np.diff(signs.scores) <= 0)


@pytest.mark.parametrize("size", [32, 300])
def test_find_sign_that_fills_image(model, size):
    image, ground_truth_boxes = draw_scene((size, size), ("Speed limit 50", 0, 0, size))
    assert boxes.match(scenes.find(model, image).boxes, ground_truth_boxes, 0.7).tolist() == [0]


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (200, 150)])
def test_find_without_signs_returns_empty_arrays(model, size):
    expected = jax.tree.map(lambda array: array[:0], scenes.find(model, draw_scene((80, 80), THREE_SIGNS[0])[0]))
    actual = scenes.find(model, draw_scene(size)[0])
    jax.tree.map(lambda *arrays: np.testing.assert_array_equal(*arrays, strict=True), actual, expected)


@pytest.mark.parametrize(
    "convert", [lambda image: image.convert("RGBA"), lambda image: image.convert("L"), lambda i: np.asarray(i) / 255]
)
def test_find_accepts_other_modes_and_arrays(model, convert):
    image, ground_truth_boxes = draw_scene((160, 100), ("Speed limit 50", 90, 20, 50))
    assert boxes.match(scenes.find(model, convert(image)).boxes, ground_truth_boxes, 0.7).tolist() == [0]


def test_find_applies_exif_orientation(model, tmp_path):
    image, ground_truth_boxes = draw_scene((160, 100), ("Speed limit 50", 90, 20, 50))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.png", exif=exif)
    assert boxes.match(scenes.find(model, tmp_path / "rotated.png").boxes, ground_truth_boxes, 0.7).tolist() == [0]


def test_find_crops_sign_as_fit_does(model, tmp_path):
    draw_scene((160, 100), ("Stop", 90, 2, 50))[0].save(tmp_path / "a.png")
    signs = scenes.find(model, tmp_path / "a.png")
    [(x1, y1, x2, y2)] = signs.boxes
    (tmp_path / "gt.txt").write_text(f"a.png;{x1};{y1};{x2 - 1};{y2 - 1};14\n")
    [(_, images)] = folders.read(folders.listing(tmp_path), model.image_format)
    np.testing.assert_allclose(signs.verdicts.scores, recognizer.scores(model, images), atol=1e-4)


def test_find_min_score_only_removes_signs(model):
    image, _ = draw_scene((300, 100), *THREE_SIGNS)
    all_signs = scenes.find(model, image, min_score=0)
    assert len(all_signs.scores) >= 3
    for expected_count, score in enumerate(all_signs.scores[:3], 1):
        actual = scenes.find(model, image, min_score=score - 1e-5)
        np.testing.assert_array_equal(actual.boxes, all_signs.boxes[:expected_count])


def test_find_scores_known_class_higher(model):
    image, _ = draw_scene((160, 100), ("Stop", 90, 20, 50))
    [score_with_bonus] = scenes.find(model, image).scores
    [score_without_bonus] = scenes.find(model._replace(calibration=None), image).scores
    assert 1 - score_with_bonus < (1 - score_without_bonus) / 2


def test_find_gives_unknown_class_no_bonus(model):
    image, _ = draw_scene((160, 100), ("Parking", 90, 20, 50))
    expected = scenes.find(model._replace(calibration=None), image)
    actual = scenes.find(model, image)
    assert actual.verdicts.unknown.tolist() == [True]
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-9)


def test_find_rejects_missing_file(model, tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.png"):
        scenes.find(model, tmp_path / "absent.png")


def test_find_rejects_batch_of_images(model):
    with pytest.raises(InputError, match=r"\(2, 9, 9, 3\)"):
        scenes.find(model, np.zeros((2, 9, 9, 3), np.uint8))


@pytest.mark.parametrize("min_score", [-0.1, 1.1, float("nan")])
def test_find_rejects_min_score(model, min_score):
    with pytest.raises(InputError, match=f"min_score .* got {min_score}"):
        scenes.find(model, np.zeros((9, 9)), min_score=min_score)


def test_detect_in_images_equals_find_on_each_image(model, pretrained_detector):
    sign_lists = THREE_SIGNS, (), [("Give way", 30, 10, 70)], THREE_SIGNS[:2], THREE_SIGNS
    images = [draw_scene((300, 100), *drawn_signs)[0] for drawn_signs in sign_lists]
    actual = _inference.detect_in_images(model, pretrained_detector, images, 0.5)
    expected = [scenes.find(model, image, min_score=0.5) for image in images]
    assert [len(signs.boxes) for signs in actual] == [3, 0, 1, 2, 3]
    jax.tree.map(lambda *arrays: np.testing.assert_allclose(*arrays, atol=1e-3), actual, expected)


def test_detect_in_files_reports_unreadable_file_and_continues(model, pretrained_detector, tmp_path):
    paths = [tmp_path / name for name in ("a.png", "empty.png", "c.png")]
    draw_scene((300, 100), *THREE_SIGNS[:2])[0].save(paths[0])
    paths[1].touch()
    draw_scene((300, 100), THREE_SIGNS[0])[0].save(paths[2])
    errors = []
    results = _inference.detect_in_files(model, pretrained_detector, paths, 0.7, errors.append)
    assert [(file.path.name, len(signs.boxes)) for file, signs in results] == [("a.png", 2), ("c.png", 1)]
    assert len(errors) == 1 and "empty.png" in str(errors[0])


def test_classify_cells_rescorer_rejects_background(model, pretrained_detector):
    image, [sign_box] = draw_scene((300, 100), THREE_SIGNS[0])
    cells = _proposals.Proposals(np.array([(200, 20, 250, 70), sign_box], float), np.array([0.9, 0.9]))
    [actual] = _inference.classify_cells(model._replace(calibration=None), pretrained_detector, [image], [cells], 0.5)
    assert actual.boxes.tolist() == [list(sign_box)]


def test_classify_cells_suppresses_nested_box(model, pretrained_detector):
    image, _ = draw_scene((300, 100), THREE_SIGNS[0])
    cells = _proposals.Proposals(np.array([[10.0, 20, 60, 70], [25, 35, 45, 55]]), np.array([0.9, 0.8]))
    [actual] = _inference.classify_cells(model, pretrained_detector.replace(checker=None), [image], [cells], 0)
    assert actual.boxes.tolist() == [[10, 20, 60, 70]]
