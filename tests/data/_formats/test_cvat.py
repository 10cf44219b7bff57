import pytest

from helpers.detection_layouts import SCENES, SIGNS, move_to_zip, read_signs, write_images
from helpers.layouts import write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


def format_images(scenes, prefix="", subset="default"):
    elements = []
    for stem, signs in scenes.items():
        boxes = "".join('<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*sign) for sign in signs)
        elements.append(f'<image name="{prefix}{stem}.png" subset="{subset}" width="80" height="40">{boxes}</image>')
    return "".join(elements)


def write_annotations(elements):
    write_text("set/annotations.xml", f"<annotations><version>1.1</version>{elements}</annotations>")


@pytest.mark.parametrize("store", [str, move_to_zip])
@pytest.mark.parametrize("source", ["set", "set/annotations.xml", "set/images"])
def test_read_listing_does_not_take_drives_for_classes(source, store):
    write_images("set/images/drive0")
    write_images("set/images/drive1")
    write_annotations(format_images(SCENES, "drive0/") + format_images(SCENES, "drive1/"))
    assert read_signs(store(source)) == SIGNS * 2


def test_read_listing_keeps_subsets_apart():
    test_scenes = {"a": SCENES["b"]}
    write_images("set/images/Train")
    write_images("set/images/Test", test_scenes)
    write_annotations(format_images(SCENES, subset="Train") + format_images(test_scenes, subset="Test"))
    for source in "set", "set/annotations.xml":
        with pytest.raises(InputError, match="such as set/images/Train"):
            folders.listing(source)
    assert (read_signs("set/images/Train"), read_signs("set/images/Test")) == (SIGNS, [("a", "no")])


@pytest.mark.parametrize(
    "shape",
    [
        'polygon points="20,30;30.5,10;50,30"',
        'ellipse cx="35" cy="20" rx="10" ry="15" rotation="90"',
        'mask left="20" top="10" width="30" height="20" rle="0, 600"',
        'box xtl="25" ytl="5" xbr="45" ybr="35" rotation="270.0"',
    ],
)
def test_read_listing_uses_bounds_of_shape(shape):
    write_images("set")
    write_annotations(f'<image name="a.png"><tag label="day"/><{shape} label="stop"/></image>')
    [entry] = folders.listing("set")
    assert entry.box.corners == pytest.approx((20, 10, 50, 30))


def test_read_listing_rejects_video_format():
    write_images("set/drive0")
    write_annotations('<track id="0" label="stop"/>')
    with pytest.raises(InputError, match='Export the task as "CVAT for images"'):
        folders.listing("set")
