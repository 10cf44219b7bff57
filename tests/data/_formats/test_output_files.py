from pathlib import Path

import pytest
from PIL import Image

from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.data._formats import output_files

pytestmark = pytest.mark.usefixtures("working_directory")


def test_allocate_stems_avoids_collisions_and_reserved_stems():
    actual = output_files.allocate_stems(
        [f"in/{stem}.png" for stem in ("a", "A", "a.jpg", "a-2", "classes", "a-4", "a")]
    )
    assert list(actual) == ["a", "A-2", "a.jpg-3", "a-2-2", "classes-2", "a-4", "a-5"]


def test_allocate_stems_avoids_names_of_video_frames():
    assert list(output_files.allocate_stems(["a-00000040ms.jpg"])) == ["a-00000040ms"]
    assert list(output_files.allocate_stems(["a-00000040ms.jpg", "a.mp4"])) == ["a-00000040ms_", "a"]


@pytest.mark.parametrize("name", ["3/4: slow.", ".hidden", 'a<b>"c"?', "@eaDir"])
def test_sanitise_file_name_keeps_class(name):
    actual = output_files.sanitise_file_name(name)
    assert not set(actual) & set('<>:"/\\|?*') and not actual.startswith((".", "@"))
    assert _class_names.normalise_name(actual) == _class_names.normalise_name(name)


def test_prepare_image_copies_unrotated_jpeg():
    Image.new("RGB", (8, 4), "red").save(path := Path("in.JPEG"))
    image = output_files.prepare_image(path, image_io.read_image(path, path), "a")
    assert image.save(Path("out")) == "a.jpeg"
    assert Path("out/a.jpeg").read_bytes() == path.read_bytes()


def test_prepare_image_encodes_rotated_jpeg_upright():
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (8, 4), "red").save(path := Path("in.jpg"), exif=exif)
    output_files.prepare_image(path, image_io.read_image(path, path), "a").save(Path("out"))
    with Image.open("out/a.jpg") as actual:
        assert (actual.size, actual.getexif().get(274)) == ((4, 8), None)
