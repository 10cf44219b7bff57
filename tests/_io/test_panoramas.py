import pytest
from PIL import Image

from helpers import surveys
from mlf_kelm_jax._io import panoramas

ELEMENT_XMP = f'<ProjectionType xmlns="{surveys.GPANO_NAMESPACE}"> equirectangular </ProjectionType>\0'.encode()
CROP_TAGS = {"FullPanoWidthPixels": 1600, "CroppedAreaImageWidthPixels": 800, "CroppedAreaLeftPixels": 200}


@pytest.mark.parametrize(
    ("xmp", "expected"),
    [
        (surveys.make_xmp(), (400, 0, 50)),
        (ELEMENT_XMP, (400, 0, 50)),
        (surveys.make_xmp(**CROP_TAGS, CroppedAreaTopPixels=300), (800, 100, 150)),
        (surveys.make_xmp(ProjectionType="cylindrical"), None),
        (ELEMENT_XMP[:-9], None),
        (None, None),
    ],
)
def test_read_panorama(xmp, expected):
    image = Image.new("L", (400, 100))
    image.info["xmp"] = xmp
    assert panoramas.read_panorama(image) == expected
    assert panoramas.has_seam(image) == (expected == (400, 0, 50))
