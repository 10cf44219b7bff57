"""Extracts and scales multi-layer features from any Flax module that sows its feature maps.

A module is a Linen module with its variables, or an NNX module with `variables=None`. It runs in inference mode: a
parameter of its `__call__` named `train`, `training`, `is_training`, `deterministic` or `use_running_average` is set
accordingly, unless the caller passes it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import pooling
from mlf_kelm_jax._base import batching, dtypes, flax_adapters, sharding
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.errors import InputError

__all__ = ["SCALINGS", "Outputs", "Scaler", "dimension", "embed", "extract", "fit_scaler", "forward", "scale", "sown"]

Variables = Mapping[str, Any]
SCALINGS = ("standard", "uniform")

# The rows per block when the variance is accumulated, which bounds the temporary memory and the float32 rounding.
_VARIANCE_BLOCK_ROWS = 512
# The fraction of the mean variance that "standard" scaling adds to each, so that it does not amplify constant features.
_VARIANCE_REGULARISATION = 0.01


class Outputs(NamedTuple):
    """A module's return value, and the (b, d) multi-layer features from the same forward pass."""

    logits: Any
    features: Any


class Scaler(NamedTuple):
    """The (d,) mean to subtract from features and the (d,) factor to multiply them by."""

    mean: np.ndarray
    factor: np.ndarray


def sown(
    module: Any, variables: Variables | None, images: jax.Array, collection: str = "intermediates", **kwargs: Any
) -> tuple[Any, dict[str, jax.Array]]:
    """Returns a module's output on (b, h, w, c) `images`, and the arrays that it sows to `collection`, sorted by name.

    uint8 images are first scaled to [0, 1], and `kwargs` are passed to the module. A submodule's arrays are named
    "outer/inner", and a name that is sown repeatedly gets the suffixes "#1", "#2" and so on.
    """
    images = contrast.to_unit_range(jnp.asarray(images))
    output, sown_values = flax_adapters.apply_module(module, variables, images, collection, kwargs)
    arrays_by_name = {}
    for name in sorted(sown_values):
        for index, array in enumerate(jax.tree.leaves(sown_values[name])):
            arrays_by_name[f"{name}#{index}" if index else name] = array
    return output, arrays_by_name


def forward(
    module: Any,
    variables: Variables | None,
    images: jax.Array,
    *,
    scales: Sequence[int] = pooling.SCALES,
    **kwargs: Any,
) -> Outputs:
    """Runs a module on one batch, and concatenates the arrays that it sows to "intermediates", sorted by name.

    Each (b, h, w, m) array is pooled, and each (b, m) array is used unchanged. This works under `jit` and `grad`.

    Args:
      module: a Linen or an NNX module.
      variables: a Linen module's variables, or None for an NNX module.
      images: (b, h, w, c), uint8 or floats from 0 to 1.
      scales: the number of bins per axis in each pooling grid.
      **kwargs: passed to the module. Linen's `apply` consumes `rngs` and `method`.

    Raises:
      InputError: if the module sows nothing, or an array of another shape.
    """

    def forward_batch(variables: Variables | None, images: jax.Array) -> Outputs:
        logits, arrays_by_name = sown(module, variables, images, "intermediates", **kwargs)
        if not arrays_by_name:
            raise InputError(
                "The module sows no feature maps. In its __call__, pass each (batch, height, width, maps) array to "
                "self.sow('intermediates', name, array), or with NNX to self.sow(nnx.Intermediate, name, array)."
            )
        batch_size = np.shape(images)[0]
        layer_features = [_pool_sown_array(name, array, batch_size, scales) for name, array in arrays_by_name.items()]
        return Outputs(logits, jnp.concatenate(layer_features, axis=1))

    return sharding.apply_row_wise(forward_batch, variables, images)


def _pool_sown_array(name: str, array: jax.Array, batch_size: int, scales: Sequence[int]) -> jax.Array:
    """Returns the (batch_size, length) features that one sown array contributes."""
    if jnp.ndim(array) not in (2, 4) or array.shape[0] != batch_size:
        raise InputError(
            f"The module sows {name!r} with shape {jnp.shape(array)} for a batch of {batch_size}. A feature must be "
            "(batch, height, width, maps) or (batch, length). Reshape it, or sow it to another collection."
        )
    return pooling.multi_scale_pool(array, scales) if array.ndim == 4 else array


def extract(
    module: Any,
    variables: Variables | None,
    images: np.ndarray | jax.Array,
    *,
    scales: Sequence[int] = pooling.SCALES,
    batch_size: int | None = None,
    progress: bool = True,
    **kwargs: Any,
) -> Outputs:
    """Applies `forward` to any number of images, in batches that are sharded across all devices.

    Args:
      module: a Linen or an NNX module.
      variables: a Linen module's variables, or None for an NNX module.
      images: (n, h, w, c), uint8 or floats from 0 to 1.
      scales: the number of bins per axis in each pooling grid.
      batch_size: the number of images per device and batch. The default depends on the backend.
      progress: whether to show a progress bar on a terminal.
      **kwargs: passed to the module, unchanged for every batch.

    Returns:
      The module's outputs and the (n, d) features, as NumPy arrays.

    Example:
      >>> import jax, numpy as np
      >>> from mlf_kelm_jax import cnn, features
      >>> module, images = cnn.PaperCNN(widths=(2, 2, 2), kernel_sizes=(1, 1, 1)), np.zeros((1, 8, 8, 1), np.uint8)
      >>> variables = jax.jit(module.init)(jax.random.key(0), images)
      >>> features.extract(module, variables, images, scales=(1, 2)).features.shape  # 6 maps of 1 + 4 cells
      (1, 30)
    """
    static_module, module_arrays = flax_adapters.split_module(module, variables)
    forward_kwargs = flax_adapters.wrap_static_leaves(kwargs | {"scales": tuple(map(int, scales))})
    arguments = flax_adapters.Static(static_module), module_arrays, forward_kwargs
    description = "Features" if progress else None
    return batching.map_rows(_extract_batch, arguments, images, batch_size=batch_size, description=description)


def _extract_batch(arguments: tuple[flax_adapters.Static, Any, Any], images: jax.Array) -> Outputs:
    """Calls `forward`. It is a module-level function so that all calls of `extract` share one `jit` cache."""
    module, variables, kwargs = arguments
    return forward(module.value, variables, images, **flax_adapters.unwrap_static_leaves(kwargs))


def dimension(
    module: Any, image_shape: tuple[int, ...], *, scales: Sequence[int] = pooling.SCALES, **kwargs: Any
) -> int:
    """Returns the number of features that `forward` computes for (h, w, c) images, by shape inference alone."""

    def init_and_forward(images: jax.Array) -> jax.Array:
        variables = None
        if not flax_adapters.is_nnx(module):
            flax_adapters.require_linen(module, "Feature extraction", " or of an NNX module")
            call_kwargs = {name: value for name, value in kwargs.items() if name != "rngs"}
            call_kwargs = flax_adapters.add_inference_kwargs(module, call_kwargs)
            variables = module.init(jax.random.key(0), images, **call_kwargs)
        return forward(module, variables, images, scales=scales, **kwargs).features

    return jax.eval_shape(init_and_forward, jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)).shape[1]


def fit_scaler(features: np.ndarray, scaling: str = "uniform") -> Scaler:
    """Fits a scaler that centres (n, d) `features` and scales them to a mean squared norm of 1.

    One range of γ then suits every network. With `scaling="uniform"`, all features get the same factor. With
    "standard", they get equal variance, regularised so that nearly constant features are not amplified.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax import features
      >>> x = np.array([[1.0, 5.0], [7.0, 13.0]])
      >>> features.scale(features.fit_scaler(x), x).round(2).tolist()
      [[-0.6, -0.8], [0.6, 0.8]]
    """
    if scaling not in SCALINGS:
        raise InputError(f"scaling must be one of {', '.join(SCALINGS)}, not {scaling!r}.")
    features = np.asarray(features)
    mean = features.mean(0, dtype=np.float64).astype(np.float32)
    blocks = np.array_split(features, math.ceil(len(features) / _VARIANCE_BLOCK_ROWS))
    variance = sum(np.square(block - mean).sum(0).astype(np.float64) for block in blocks) / len(features)
    mean_variance = np.mean(variance)
    if not 0 < mean_variance < np.inf:
        raise InputError(
            f"The features are the same for every image, or are not finite: their mean variance is {mean_variance}."
        )
    if scaling == "standard":
        weights = 1 / (variance + _VARIANCE_REGULARISATION * mean_variance)
    else:
        weights = np.ones_like(variance)
    return Scaler(mean, np.sqrt(weights / np.sum(weights * variance)).astype(np.float32))


def scale(scaler: Scaler, features: Any) -> Any:
    """Centres and scales (n, d) `features`. A NumPy input gives a NumPy result."""
    scaled = features - scaler.mean[None]
    scaled *= scaler.factor[None]
    return scaled


def embed(scaler: Scaler, projection: Any, features: Any) -> Any:
    """Scales (n, d) `features`, and multiplies them by the (d, r) `projection` unless it is None."""
    scaled = scale(scaler, features)
    if projection is None:
        return scaled
    return batching.map_blocks(lambda block: dtypes.matmul(block, projection), scaled)
