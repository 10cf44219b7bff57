"""Trains the reader with `training.train`, on a stream of new examples."""

import functools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.reading import datasets, examples, text
from mlf_kelm_jax import drawings, training, values
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.values import _network

# A drawing whose file name matches may show a number, so it is not used as a sign without one.
_MAY_SHOW_NUMBER = re.compile(
    r"-\d|limit|speed|distance|restrict|steep|route|exit|height|weight|width|length|time|parking|zone|ahead|clearance"
)
# One in this many of GTSRB's crops without a number is used.
_NUMBERLESS_CROP_STRIDE = 12
# Making an example costs almost as much as training on it, so each is used in this many epochs.
_EPOCHS_PER_RENEWAL = 2
# The weight of the mask's mean cross-entropy, relative to the CTC loss of one image.
_MASK_LOSS_WEIGHT = 15.0


def load_sources(font_dir: Path, catalogue_dir: Path, gtsrb_dir: Path, cache_dir: Path) -> examples.Sources:
    """Reads the fonts, the drawings without a number, and GTSRB's training split less its validation tracks."""

    def read_drawings() -> npz.Arrays:
        loaded = drawings.load(catalogue_dir)
        return {"images": loaded.images[[not _MAY_SHOW_NUMBER.search(path.stem) for path in loaded.paths]]}

    fonts = text.find_fonts(font_dir)
    cache_key = [(str(path), path.stat().st_mtime_ns) for path in sorted(catalogue_dir.rglob("*"))]
    cache_path = cache_dir / f"numberless-{npz.compute_fingerprint(_MAY_SHOW_NUMBER.pattern, cache_key)}.npz"
    numberless_drawings = npz.load_or_compute(cache_path, read_drawings)["images"]
    if not len(numberless_drawings):
        raise InputError(f"--catalogue_dir={catalogue_dir} has no drawing without a number.")
    crops = gtsrb.load(gtsrb_dir, examples.IMAGE_FORMAT, cache_dir=cache_dir).train
    crops = crops.take(~datasets.select_validation_tracks(crops.labels, crops.groups))
    crop_values = datasets.parse_class_values(gtsrb.CLASS_NAMES)[crops.labels]
    indices = np.flatnonzero(~np.isnan(crop_values) | (np.arange(len(crop_values)) % _NUMBERLESS_CROP_STRIDE == 0))
    numbers = list(map(values.format_value, crop_values[indices]))
    return examples.Sources(fonts, numberless_drawings, crops.images[indices], numbers)


def train_reader(
    sources: examples.Sources, settings: training.Settings, examples_per_epoch: int, checkpoint_dir: Path | None
) -> training.Trained:
    """Trains a new network on `examples_per_epoch` images, which are replaced every second epoch."""
    make_examples = functools.lru_cache(1)(functools.partial(examples.make_examples, sources, examples_per_epoch))

    def make_epoch(epoch: int) -> tuple[np.ndarray, examples.Targets]:
        return make_examples(settings.seed * settings.epochs + epoch // _EPOCHS_PER_RENEWAL)

    return training.train(
        _network.Network(), *make_epoch(0), settings, loss=compute_loss, checkpoint_dir=checkpoint_dir, renew=make_epoch
    )


def compute_loss(outputs: _network.Outputs, targets: examples.Targets) -> jax.Array:
    """Returns the (b,) sum of the CTC loss and, where the region of the digits is known, the mask's cross-entropy."""
    column_paddings = jnp.zeros(outputs.token_logits.shape[:2])
    token_paddings = (targets.tokens == 0).astype(jnp.float32)
    token_loss = optax.ctc_loss(outputs.token_logits, column_paddings, targets.tokens, token_paddings)

    # A cell's target is the fraction of its area that lies in the region.
    mask_size = outputs.mask_logits.shape[1]
    edges = mask_size * jnp.asarray(targets.regions)[:, :, None] - np.arange(mask_size)[None, None]
    x1, y1, x2, y2 = jnp.unstack(jnp.clip(edges, 0, 1), axis=1)
    masks = (y2 - y1)[:, :, None] * (x2 - x1)[:, None, :]
    mask_loss = optax.sigmoid_binary_cross_entropy(outputs.mask_logits, masks).mean((1, 2))
    return token_loss + _MASK_LOSS_WEIGHT * (targets.regions[:, 0] > -1) * mask_loss
