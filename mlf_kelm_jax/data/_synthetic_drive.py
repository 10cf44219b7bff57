"""A short drive past drawn signs, as geotagged photographs, to try `map` on. It is synthetic."""

import datetime
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from PIL.ExifTags import GPS, IFD, Base

from mlf_kelm_jax.data import synthetic

# The drive starts in the North Sea, so that nobody mistakes its signs for real ones.
ORIGIN = 55.0, 4.0
METRES_PER_DEGREE = 111_324, 63_994
# Each sign's name, the metres along the road at which it stands, and the metres to the right of the camera's path.
SIGNS = (
    ("Stop", 18, 3.5),
    ("Parking", 30, -5.5),
    ("No vehicles", 42, 3.0),
    ("Give way", 58, 3.5),
)
FIELD_OF_VIEW = 60.0
_SIZE = 800, 450
_PHOTOGRAPH_COUNT, _STEP_METRES = 12, 4.5
_START_TIME = datetime.datetime(2026, 6, 1, 12, tzinfo=datetime.UTC)
# The road starts northwards, and bends to the right with this radius.
_ROAD_RADIUS = 120.0
# In metres: the camera's height, that of a sign's centre, and the size of a drawing with its transparent margin.
_CAMERA_HEIGHT, _SIGN_HEIGHT, _DRAWING_SIZE = 1.5, 2.3, 0.85
_NEAR_METRES, _FAR_METRES = 2.0, 24.0
_FOCAL_LENGTH = _SIZE[0] / 2 / math.tan(math.radians(FIELD_OF_VIEW / 2))


def locate_on_road(distance: float, right: float = 0.0) -> np.ndarray:
    """Returns the metres east and north of `ORIGIN` of a point that is `distance` along the road."""
    angle, radius = distance / _ROAD_RADIUS, _ROAD_RADIUS - right
    return np.array([_ROAD_RADIUS - radius * math.cos(angle), radius * math.sin(angle)])


def generate_photographs() -> Iterator[Image.Image]:
    """Yields the RGB images, each with its tags in `info["exif"]`. They are deterministic."""
    for index in range(_PHOTOGRAPH_COUNT):
        distance = index * _STEP_METRES
        image = draw_view(distance)
        latitude, longitude = np.add(ORIGIN, locate_on_road(distance)[::-1] / METRES_PER_DEGREE)
        exif = Image.Exif()
        exif.get_ifd(IFD.GPSInfo).update(
            {
                GPS.GPSLatitudeRef: "N",
                GPS.GPSLatitude: _convert_to_sexagesimal(latitude),
                GPS.GPSLongitudeRef: "E",
                GPS.GPSLongitude: _convert_to_sexagesimal(longitude),
                GPS.GPSImgDirection: math.degrees(distance / _ROAD_RADIUS),
            }
        )
        exif.get_ifd(IFD.Exif).update(
            {
                Base.DateTimeOriginal: f"{_START_TIME + datetime.timedelta(seconds=index):%Y:%m:%d %H:%M:%S}",
                Base.OffsetTimeOriginal: "+00:00",
                Base.FocalLengthIn35mmFilm: round(_FOCAL_LENGTH * math.hypot(36, 24) / math.hypot(*_SIZE)),
            }
        )
        image.info["exif"] = exif.tobytes()
        yield image


def draw_view(camera_distance: float) -> Image.Image:
    """Returns the view along the road, from `camera_distance` metres after its start."""
    width, height = _SIZE
    heading = camera_distance / _ROAD_RADIUS
    axes = np.array([[math.cos(heading), -math.sin(heading)], [math.sin(heading), math.cos(heading)]])

    def project(distance: float, right: float, up: float = 0.0) -> tuple[float, float, float]:
        """Returns the x and the y in the image, and the pixels per metre."""
        lateral, depth = axes @ (locate_on_road(distance, right) - locate_on_road(camera_distance))
        scale = _FOCAL_LENGTH / depth
        return width / 2 + lateral * scale, height / 2 + (_CAMERA_HEIGHT - up) * scale, scale

    sky = np.linspace((126, 170, 216), (300, 285, 260), height).clip(0, 235).astype(np.uint8)
    image = Image.fromarray(np.repeat(sky[:, None], width, axis=1))
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((0, height // 2, width, height), "#7d9160")
    distances = camera_distance + np.geomspace(_NEAR_METRES, 140, 40)
    for colour, left, right in ("#aaa69e", -6.2, 4.2), ("#5c5e63", -4.8, 2.2), ("#e1e1dc", -1.4, -1.28):
        edges = [(distance, left) for distance in distances] + [(distance, right) for distance in distances[::-1]]
        canvas.polygon([project(*point)[:2] for point in edges], colour)
    for name, distance, right in reversed(SIGNS):
        if _NEAR_METRES < distance - camera_distance < _FAR_METRES:
            x, y, scale = project(distance, right, _SIGN_HEIGHT)
            canvas.rectangle((x - 0.03 * scale, y, x + 0.03 * scale, y + _SIGN_HEIGHT * scale), "#74787d")
            size = round(_DRAWING_SIZE * scale)
            sign = synthetic.draw(synthetic.CLASS_NAMES.index(name)).resize((size, size), Image.Resampling.LANCZOS)
            image.paste(sign, (round(x - size / 2), round(y - size / 2)), sign)
    return image.filter(ImageFilter.GaussianBlur(0.5))


def _convert_to_sexagesimal(degrees: float) -> tuple[int, int, float]:
    minutes, seconds = divmod(3600 * float(degrees), 60)
    return *divmod(int(minutes), 60), seconds
