"""Renders drawings in bulk: as a split to fit on, a generator to train on, or a contact sheet."""

import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageDraw

from mlf_kelm_jax._base import device, progress
from mlf_kelm_jax._io import captions
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.data.dataset import ImageFormat, Split
from mlf_kelm_jax.drawings import _renderer
from mlf_kelm_jax.drawings._loading import Drawings
from mlf_kelm_jax.errors import InputError

# A CPU renders a batch in chunks of this many images, so that the intermediate arrays stay in its cache.
_CPU_CHUNK_SIZE = 8
# Batches in flight. The renderer's operations are too small for XLA to divide between cores.
_RENDER_THREAD_COUNT = 2

# A contact sheet of more drawings than this shows an evenly spaced subset.
_SHEET_MAX_DRAWINGS = 120
# Drawings per row of the sheet.
_SHEET_COLUMN_COUNT = 3
# Renders to the right of each drawing.
_SHEET_RENDERS_PER_DRAWING = 7
# The width and height of one image, in pixels.
_SHEET_CELL_SIZE = 64
# The height of a caption, and the padding between two columns, in pixels.
_SHEET_PADDING = 16
_SHEET_BACKGROUND = (190, 190, 190)


def photographs(drawings: Drawings, image_format: ImageFormat, *, count: int, seed: int = 0) -> Split:
    """Renders synthetic photographs of every class, sorted by label.

    Args:
      drawings: the result of `load`.
      image_format: the size and the channels of the result.
      count: renders per class, divided evenly between its drawings. Every drawing is rendered at least once.
      seed: the same seed gives the same renders on one kind of device.

    Returns:
      A split in which each render is a separate group, and `sizes` is `image_format.size`.

    Raises:
      InputError: if `count` is not positive, or `seed` is out of range.
      TooLargeError: if the renders do not fit in memory.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax import drawings
      >>> from mlf_kelm_jax.data.dataset import ImageFormat
      >>> red_square = np.full((1, 64, 64, 4), (255, 0, 0, 255), np.uint8)
      >>> templates = drawings.Drawings(red_square, np.array([0]), ("red",), ())
      >>> drawings.photographs(templates, ImageFormat(colour=True), count=5).images.shape
      (5, 48, 48, 3)
    """
    if count < 1:
        raise InputError(f"count, the number of renders per class, must be positive, got {count}.")
    indices_by_class = [np.flatnonzero(drawings.labels == label) for label in np.unique(drawings.labels)]
    total_count = sum(max(count, len(class_indices)) for class_indices in indices_by_class)
    device.require_memory(
        total_count * math.prod(image_format.shape),
        f"Rendering {total_count:,} images",
        "Reduce the number of renders per class.",
    )
    indices = np.concatenate([np.resize(members, max(count, len(members))) for members in indices_by_class])
    images = _render_indices(drawings.images, indices, image_format, seed)
    return Split(images, drawings.labels[indices], np.arange(total_count), np.full(total_count, image_format.size))


def generator(
    images: np.ndarray, labels: np.ndarray, shares: np.ndarray, image_format: ImageFormat, *, count: int
) -> jax.tree_util.Partial:
    """Returns a `generate` for `training.train`, which maps a PRNG key to synthetic photographs and their labels.

    Args:
      images: (n, side, side, 4) drawings, as `load` returns them.
      labels: (n,) the label of each drawing.
      shares: (n,) sampling weights of the drawings. They need not sum to 1.
      image_format: the size and the channels of the photographs.
      count: photographs per call.
    """
    cumulative_weights = (np.cumsum(shares) / np.sum(shares)).astype(np.float32)
    return jax.tree_util.Partial(_Generator(image_format, count), images, labels.astype(np.int32), cumulative_weights)


@dataclasses.dataclass(frozen=True)
class _Generator:
    """A callable that compares by value, so that equal generators hit the same entry of JAX's jit cache."""

    image_format: ImageFormat
    count: int

    def __call__(
        self, images: jax.Array, labels: jax.Array, cumulative_weights: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        index_key, render_key = jax.random.split(key)
        samples = jax.random.uniform(index_key, (self.count, 1), cumulative_weights.dtype)
        indices = jnp.sum(samples >= cumulative_weights[None, :-1], 1)
        renders = _renderer.render(render_key, images[indices], self.image_format.size)
        return renders if self.image_format.colour else contrast.to_grey(renders), labels[indices]


def sheet(drawings: Drawings, image_format: ImageFormat, *, seed: int = 0) -> Image.Image:
    """Returns an RGB contact sheet with each drawing, its class name and seven of its renders.

    With more than 120 drawings, it shows 120 evenly spaced ones. The footer states the count.

    Args:
      drawings: the result of `load`.
      image_format: the size and the channels of the renders, which are scaled to the sheet's cells.
      seed: seeds the renders.
    """
    drawing_count = len(drawings.labels)
    ranks = np.linspace(0, drawing_count - 1, min(drawing_count, _SHEET_MAX_DRAWINGS)).round().astype(int)
    indices = np.argsort(drawings.labels, kind="stable")[ranks]
    renders = _render_indices(drawings.images, np.repeat(indices, _SHEET_RENDERS_PER_DRAWING), image_format, seed)
    strips = [
        _draw_strip(drawings.class_names[drawings.labels[index]], drawings.images[index], drawing_renders)
        for index, drawing_renders in zip(indices, np.split(renders, len(indices)), strict=True)
    ]
    strip_width, strip_height = strips[0].size
    column_count = min(len(strips), _SHEET_COLUMN_COUNT)
    row_count = math.ceil(len(strips) / column_count)
    page = Image.new("RGB", (column_count * strip_width, row_count * strip_height + _SHEET_PADDING), _SHEET_BACKGROUND)
    for index, strip in enumerate(strips):
        row, column = divmod(index, column_count)
        page.paste(strip, (column * strip_width, row * strip_height))
    footer = f"Synthetic photographs of {len(indices):,} of {drawing_count:,} drawings"
    ImageDraw.Draw(page).text((_SHEET_PADDING // 2, page.height - _SHEET_PADDING + 2), footer, "black")
    return page


def _draw_strip(class_name: str, drawing: np.ndarray, renders: np.ndarray) -> Image.Image:
    """Returns one entry of the contact sheet: a caption above a drawing and its renders."""
    cell_pitch = _SHEET_CELL_SIZE + 2
    strip_size = (1 + len(renders)) * cell_pitch + _SHEET_PADDING, _SHEET_CELL_SIZE + _SHEET_PADDING
    strip = Image.new("RGB", strip_size, _SHEET_BACKGROUND)
    strip.paste("black", (_SHEET_PADDING // 2, 1), captions.render_line(" ".join(class_name.split()), font_size=11))
    for index, image in enumerate([drawing, *renders]):
        cell = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        cell = cell.convert("RGBA").resize((_SHEET_CELL_SIZE, _SHEET_CELL_SIZE))
        strip.paste(cell, (_SHEET_PADDING // 2 + index * cell_pitch, _SHEET_PADDING), cell)
    return strip


def _render_indices(images: np.ndarray, indices: np.ndarray, image_format: ImageFormat, seed: int) -> np.ndarray:
    """Returns one uint8 render of each of `images[indices]`, gathering the drawings batch by batch."""
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be in [0, {2**32 - 1}], got {seed}.")
    profile = device.get_profile()
    batch_size = profile.batch_size
    render_batch = _make_batch_renderer(image_format.size, profile.is_host)
    renders = np.empty((len(indices), *image_format.shape), np.uint8)

    def fill_batch(start: int) -> None:
        batch_indices = indices[start : start + batch_size]
        padded_indices = np.resize(batch_indices, batch_size)  # The last batch keeps the compiled shape.
        batch = np.asarray(render_batch(np.uint32(seed), np.uint32(start), images[padded_indices]))
        batch = batch[: len(batch_indices)]
        if not image_format.colour:
            # Pillow's conversion is the one that real images get.
            batch = np.asarray(Image.fromarray(np.concatenate(batch)).convert("L"))
        renders[start : start + batch_size] = batch.reshape(-1, *image_format.shape)

    fill_batch(0)  # Compiles once, before the threads start.
    starts = range(batch_size, len(indices), batch_size)
    with ThreadPoolExecutor(_RENDER_THREAD_COUNT) as executor:
        for _ in progress.make_bar(executor.map(fill_batch, starts), "Rendering", total=len(starts)):
            pass
    return renders


@functools.cache
def _make_batch_renderer(size: int, is_cpu: bool) -> Callable[..., jax.Array]:
    """Returns a jitted function from a seed, a batch's first index and its drawings to its uint8 RGB renders."""

    def render_chunk(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        samples, images = chunk
        renders = _renderer.render_textures(samples, _renderer.make_textures(images, size), size)
        return jnp.round(255 * renders).astype(jnp.uint8)

    def render_batch(seed: jax.Array, start: jax.Array, images: jax.Array) -> jax.Array:
        samples = _renderer.sample_uniform(jax.random.fold_in(jax.random.key(seed), start), len(images), size)
        chunk_size = math.gcd(_CPU_CHUNK_SIZE, len(images)) if is_cpu else len(images)
        chunks = jax.tree.map(lambda array: array.reshape(-1, chunk_size, *array.shape[1:]), (samples, images))
        return jax.lax.map(render_chunk, chunks).reshape(-1, size, size, 3)

    return jax.jit(render_batch, compiler_options=device.get_profile().fast_compile_options)
