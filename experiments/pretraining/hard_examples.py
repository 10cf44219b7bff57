"""Synthetic photographs that a CNN trained only on signs misclassifies: non-signs, unusual limits and backlit signs."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image, ImageFilter

from experiments.pretraining import limit_signs, number_templates
from experiments.pretraining.catalogue import Templates
from mlf_kelm_jax._base import batching, progress
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.drawings import _non_signs, _renderer
from mlf_kelm_jax.drawings._non_signs import OBJECT_BOX, SPRITE_SIZE, Typeface
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _sampling
from mlf_kelm_jax.recognizer import Recognizer

# The fraction of the examples of each kind.
KIND_WEIGHTS = {
    "lamp": 0.06,
    "traffic light": 0.06,
    "lettering": 0.09,
    "sky gap": 0.05,
    "wheel": 0.03,
    "clock": 0.02,
    "logo": 0.04,
    "scene": 0.17,
    "painted limit": 0.14,
    "backlit limit": 0.1,
    "LED limit": 0.08,
    "cancelled limit": 0.05,
    "end of limit": 0.06,
    "backlit sign": 0.05,
}
# The same for the kernel ELM's boundary examples: the kinds that the CNN separates least from the dataset's classes.
BOUNDARY_KIND_WEIGHTS = {"red letter": 0.4, "sky gap": 0.15, "lamp": 0.1, "cancelled limit": 0.1, "painted limit": 0.25}
_LIMIT_FUNCTIONS = {
    "painted limit": limit_signs.draw_painted_limit,
    "backlit limit": limit_signs.draw_painted_limit,
    "LED limit": limit_signs.draw_led_limit,
    "cancelled limit": limit_signs.draw_cancelled_limit,
    "end of limit": limit_signs.draw_end_of_limit,
}

# The width and height at which the crops of scenes are stored, in pixels.
_SCENE_CROP_SIZE = 64
# The range of a crop's width in its scene, in pixels. Widths are log-uniform.
_SCENE_CROP_WIDTHS = (20, 200)
_CROPS_PER_SCENE = 16
# Each crop is the one with the highest saliency among this many random ones, since most of a scene is road or sky.
_CANDIDATES_PER_CROP = 5
# Bounds the margin on each side of an object, as a fraction of its size.
_MAX_CROP_MARGIN = 0.22
_MAX_ROTATION_DEGREES = 7
_JPEG_PROBABILITY = 0.3
# The non-signs per cluster of `compute_non_sign_features`.
_NON_SIGNS_PER_CLUSTER = 8


class Sources(NamedTuple):
    """The inputs of `generate_examples`: (n, 64, 64, 3) uint8 crops of scenes without signs, and the typefaces."""

    scene_crops: np.ndarray
    typefaces: tuple[Typeface, ...]


class Examples(NamedTuple):
    """(n, size, size, channels) uint8 images, their (n,) labels, and their (n,) kinds."""

    images: np.ndarray
    labels: np.ndarray
    kinds: np.ndarray


def list_typefaces(font_directory: Path | None) -> tuple[Typeface, ...]:
    """Returns Pillow's font, those of the number templates, and the font files below `font_directory`."""
    built_in = None, *map(number_templates.get_font_path, number_templates.TYPEFACES)
    return built_in if font_directory is None else (*built_in, *list_font_files(font_directory))


def list_font_files(directory: Path) -> tuple[Path, ...]:
    """Returns the sorted TrueType and OpenType files below `directory`, of which there must be at least one."""
    paths = tuple(sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".ttf", ".otf")))
    if not paths:
        raise InputError(f"--font_dir={directory} contains no .ttf or .otf file.")
    for path in paths:
        try:
            _non_signs.load_font(path)
        except OSError as error:
            raise InputError(f"--font_dir: {path} is not a readable font: {error}.") from None
    return paths


def crop_scenes(scenes: Sequence[AnnotatedImage]) -> np.ndarray:
    """Returns (n, 64, 64, 3) colourful or high-contrast crops of `scenes` that overlap no annotated sign."""
    rng = np.random.default_rng(0)
    crops = []
    for scene in progress.make_bar(scenes, "Cropping scenes"):
        image = scene.read_rgb_image()
        for _ in range(_CROPS_PER_SCENE):
            boxes = [_sample_box(rng, image.size) for _ in range(_CANDIDATES_PER_CROP)]
            boxes = [box for box in boxes if not _overlaps_any(box, scene.boxes)]
            if boxes:
                best_box = max(boxes, key=lambda box: _compute_saliency(image, box))
                crops.append(np.asarray(image.resize((_SCENE_CROP_SIZE,) * 2, Image.Resampling.BILINEAR, best_box)))
    return np.stack(crops)


def _sample_box(rng: np.random.Generator, image_size: tuple[int, int]) -> tuple[float, float, float, float]:
    width = np.exp(rng.uniform(*np.log(_SCENE_CROP_WIDTHS)))
    size = np.minimum(width * np.array([1, rng.uniform(0.8, 1.25)]), image_size)
    left, top = rng.uniform(0, image_size - size).astype(int)
    return left, top, left + size[0], top + size[1]


def _overlaps_any(box: Sequence[float], others: np.ndarray) -> bool:
    return bool(((others[:, :2] < box[2:]) & (others[:, 2:] > box[:2])).all(1).any())


def _compute_saliency(image: Image.Image, box: tuple[float, float, float, float]) -> float:
    """Returns a weighted sum of the standard deviations of the green channel and of red minus blue inside `box`."""
    pixels = np.asarray(image.resize((8, 8), Image.Resampling.NEAREST, box), np.float32)
    return float(pixels[..., 1].std() + 4 * (pixels[..., 0] - pixels[..., 2]).std())


def generate_examples(
    sources: Sources,
    templates: Templates,
    image_format: ImageFormat,
    *,
    count: int,
    seed: Sequence[int],
    kind_weights: Mapping[str, float] = KIND_WEIGHTS,
) -> Examples:
    """Returns `count` examples. Their labels are those of `templates`, followed by new out-of-distribution ones."""
    rng = np.random.default_rng(seed)
    labels_by_name = {name: label for label, name in enumerate(templates.names)}
    kinds = rng.choice(list(kind_weights), count, p=list(kind_weights.values()))
    images = np.empty((count, image_format.size, image_format.size, 3), np.uint8)
    names = []
    for index, kind in enumerate(progress.make_bar(kinds.tolist(), "Drawing hard examples")):
        scene, name = _compose_scene(rng, kind, sources, templates)
        images[index] = _crop_object(rng, scene, image_format.size)
        names.append(name)
    labels = np.array([labels_by_name.setdefault(name, len(labels_by_name)) for name in names], np.int32)
    key_data = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
    photograph = _photograph_batch if image_format.colour else _photograph_grey_batch
    return Examples(batching.map_rows(photograph, None, (images, key_data)), labels, kinds)


def compute_non_sign_features(model: Recognizer, examples: Examples) -> np.ndarray:
    """Returns the (m, r) float16 k-means centroids of the features of the m × 8 non-signs among `examples`."""
    from sklearn.cluster import KMeans  # Imported here, so that other runs skip its slow import.

    images = examples.images[np.isin(examples.kinds, [*_non_signs.KINDS, "scene"])]
    features = _sampling.embed_images(model.network, model.variables, images, (model.scaler, model.projection))
    k_means = KMeans(max(len(images) // _NON_SIGNS_PER_CLUSTER, 1), random_state=0).fit(features)
    return k_means.cluster_centers_.astype(np.float16)


def _compose_scene(
    rng: np.random.Generator, kind: str, sources: Sources, templates: Templates
) -> tuple[Image.Image, str]:
    """Returns a sprite-sized RGB scene with an object of `kind` in `OBJECT_BOX`, and the name of its class."""
    scene = Image.fromarray(sources.scene_crops[rng.integers(len(sources.scene_crops))])
    if kind == "scene":
        return scene.resize((SPRITE_SIZE, SPRITE_SIZE), Image.Resampling.BILINEAR), kind
    if kind in _LIMIT_FUNCTIONS:
        sprite, name = _LIMIT_FUNCTIONS[kind](rng, sources.typefaces[rng.integers(len(sources.typefaces))])
    elif kind == "red letter":
        sprite, name = _non_signs.draw_red_letter(rng, sources.typefaces[rng.integers(len(sources.typefaces))]), kind
    elif kind == "backlit sign":
        sprite, name = _sample_template(rng, templates)
    else:
        sprite, name = _non_signs.draw_non_sign(rng, kind, sources.typefaces), kind

    if kind == "lamp" or (kind in ("traffic light", "LED limit") and rng.random() < 0.5):
        scene = Image.blend(scene, Image.new("RGB", scene.size), rng.uniform(0.7, 1))
    scene = scene.resize(sprite.size, Image.Resampling.BILINEAR)
    if kind.startswith("backlit"):
        return _apply_backlight(rng, sprite, scene), name
    # A faint copy of the scene gives the sprite's flat colours some texture.
    composite = Image.composite(sprite.convert("RGB"), scene, sprite)
    return Image.blend(composite, scene, 0.25 * rng.random() ** 2), name


def _sample_template(rng: np.random.Generator, templates: Templates) -> tuple[Image.Image, str]:
    """Returns a sprite of a random template of a random class of the dataset, and that class's name."""
    label = rng.choice(np.unique(templates.labels[templates.labels < templates.class_count]))
    drawing = Image.fromarray(templates.images[rng.choice(np.flatnonzero(templates.labels == label))])
    left, top, right, bottom = OBJECT_BOX
    sprite = Image.new("RGBA", (SPRITE_SIZE, SPRITE_SIZE))
    sprite.paste(drawing.crop(drawing.getbbox()).resize((right - left, bottom - top)), (left, top))
    return sprite, templates.names[label]


def _apply_backlight(rng: np.random.Generator, sprite: Image.Image, scene: Image.Image) -> Image.Image:
    """Composites an underexposed `sprite` on a bright sky, whose light scatters over it and lowers its contrast."""
    sky_colour = _non_signs.sample_colour(rng, (0.52, 1.15) if rng.random() < 0.3 else (0.52, 0.65), (0, 0.3), (0.8, 1))
    sky = Image.blend(Image.new("RGB", scene.size, sky_colour), scene, 0.7 * rng.random() ** 2)
    shade_colour = _non_signs.sample_colour(rng, (0.5, 0.8), (0, 0.4), (0, 0.25))
    shaded = Image.blend(Image.new("RGB", scene.size, shade_colour), sprite.convert("RGB"), rng.uniform(0.1, 0.45))
    composite = Image.composite(shaded, sky, sprite)
    return Image.blend(composite, composite.filter(ImageFilter.BoxBlur(rng.uniform(3, 16))), rng.uniform(0, 0.35))


def _crop_object(rng: np.random.Generator, scene: Image.Image, size: int) -> np.ndarray:
    """Rotates `scene`, and returns a (size, size, 3) crop of `OBJECT_BOX` with random margins and compression."""
    margins = max(rng.uniform(-0.05, _MAX_CROP_MARGIN), 0) + rng.uniform(-0.03, 0.03, 4)
    box = OBJECT_BOX + (OBJECT_BOX[2] - OBJECT_BOX[0]) * margins * (-1, -1, 1, 1)
    rotated = scene.rotate(rng.triangular(-1, 0, 1) * _MAX_ROTATION_DEGREES, Image.Resampling.BILINEAR)
    crop = rotated.resize((size, size), Image.Resampling.BILINEAR, tuple(box))
    if rng.random() < _JPEG_PROBABILITY:
        buffer = io.BytesIO()
        crop.save(buffer, "JPEG", quality=int(rng.integers(30, 90)))
        crop = Image.open(buffer)
    return np.asarray(crop)


def _photograph_batch(shared: None, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Applies the renderer's camera to a batch of images, with the key in the first row of its (b, 2) random bits."""
    images, key_data = batch
    key = jax.random.wrap_key_data(key_data[0], impl="threefry2x32")
    return (255 * _renderer.photograph_scenes(key, contrast.to_unit_range(images))).round().astype(np.uint8)


def _photograph_grey_batch(shared: None, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
    return contrast.to_grey(_photograph_batch(shared, batch).astype(np.float32)).round().astype(np.uint8)
