import types

import numpy as np
import pytest
from PIL import Image

from experiments.pretraining import catalogue, hard_examples, limit_signs, number_templates
from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.drawings import _non_signs
from mlf_kelm_jax.errors import InputError


@pytest.fixture(scope="module")
def templates():
    drawing = np.full((1, 64, 64, 4), 255, np.uint8)
    return catalogue.Templates(drawing, np.array([14]), 43, (*gtsrb.CLASS_NAMES, "Speed limit 40"))


def generate_examples(templates, seed, colour=True):
    sources = hard_examples.Sources(np.full((1, 64, 64, 3), 90, np.uint8), hard_examples.list_typefaces(None))
    return hard_examples.generate_examples(sources, templates, ImageFormat(16, colour), count=150, seed=seed)


def test_generate_examples_gives_a_class_only_to_signs_of_the_dataset(templates):
    examples = generate_examples(templates, seed=(0, 0))
    assert examples.images.shape == (150, 16, 16, 3)
    assert set(examples.kinds) == set(hard_examples.KIND_WEIGHTS)
    is_negative = np.isin(examples.kinds, [*_non_signs.KINDS, "scene", "cancelled limit"])
    assert examples.labels[is_negative].min() >= len(templates.names)
    assert set(examples.labels[examples.kinds == "backlit sign"]) == {14}
    limit_labels = examples.labels[np.isin(examples.kinds, ["painted limit", "backlit limit", "LED limit"])]
    assert set(limit_labels[limit_labels < 43]) == {0, 1, 2, 3, 4, 5, 7, 8}


def test_generate_examples_depends_only_on_seed(templates):
    images = generate_examples(templates, seed=(0, 0)).images
    np.testing.assert_array_equal(images, generate_examples(templates, seed=(0, 0)).images)
    assert not np.array_equal(images, generate_examples(templates, seed=(0, 1)).images)


@pytest.mark.slow
def test_generate_examples_in_greyscale(templates):
    actual = generate_examples(templates, seed=(0, 0), colour=False).images
    expected = generate_examples(templates, seed=(0, 0)).images @ [[0.299], [0.587], [0.114]]
    np.testing.assert_allclose(actual, expected, atol=1)


def test_end_of_limit_80_has_the_name_of_its_class():
    rng = np.random.default_rng(0)
    names = {limit_signs.draw_end_of_limit(rng, None)[1] for _ in range(20)}
    assert names & set(gtsrb.CLASS_NAMES) == {gtsrb.CLASS_NAMES[6]}


def test_crop_scenes_excludes_annotated_signs():
    image = Image.new("RGB", (400, 300))
    image.paste("red", (153, 103, 247, 197))
    scene = types.SimpleNamespace(read_rgb_image=lambda: image, boxes=np.array([[150, 100, 250, 200]]))
    crops = hard_examples.crop_scenes([scene] * 4)
    assert len(crops) > 32
    assert not crops.any()


def test_list_typefaces_appends_font_files(tmp_path):
    (tmp_path / "README.txt").touch()
    with pytest.raises(InputError, match=r"--font_dir.*no \.ttf"):
        hard_examples.list_typefaces(tmp_path)
    (tmp_path / "Sans.TTF").write_bytes(number_templates.get_font_path("DejaVuSans").read_bytes())
    assert hard_examples.list_typefaces(tmp_path) == (*hard_examples.list_typefaces(None), tmp_path / "Sans.TTF")


def test_list_typefaces_names_corrupt_font_file(tmp_path):
    (tmp_path / "corrupt.otf").write_bytes(b"not a font")
    with pytest.raises(InputError, match=r"corrupt\.otf"):
        hard_examples.list_typefaces(tmp_path)
