"""Flax Linen networks that sow the pooled feature maps P2, P4 and P6.

Each network maps (b, h, w, c) images, uint8 or floats from 0 to 1, to (b, classes) logits. The pooled maps are sown to
the "intermediates" collection as (b, h, w, m). The convolutions' outputs C1, C3 and C5 and the softmax layer's input
FC are sown to the "layers" collection. In data-parallel training, `axis_name` is the mapped axis over which batch
statistics are averaged.
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from mlf_kelm_jax._pixels import contrast, convolution, sampling
from mlf_kelm_jax.errors import InputError

__all__ = ["ModernCNN", "Network", "PaperCNN"]

# The output channels of the localisation network's convolutions.
_LOCALISATION_WIDTHS = (16, 32, 32)
# The units in the localisation network's hidden layer.
_LOCALISATION_HIDDEN_WIDTH = 64
# The bound on each entry of the affine matrix's offset from the identity. It keeps the sign inside the image.
_MAX_AFFINE_OFFSET = 0.5
# Scales that offset before the bound, so that the first training steps change the transform slowly.
_AFFINE_OFFSET_GAIN = 0.1
# The decay of batch normalisation's running statistics per training step.
_BATCH_NORM_MOMENTUM = 0.9
# Divides the softmax layer's inputs if `dense_width` is 0. Thousands of unscaled inputs would destabilise training.
_FLATTENED_INPUT_DIVISOR = 8
# The paper initialises all parameters uniformly between the negative and the positive of this value.
_PAPER_INIT_BOUND = 0.01


class _LocalisationNetwork(nn.Module):
    """Predicts the spatial transformer's (b, 2, 3) affine matrices, which are initially the identity."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = convolution.average_pool(jnp.moveaxis(images, 0, 2))
        for stage, width in enumerate(_LOCALISATION_WIDTHS):
            kernel_shape = (3, 3, x.shape[-1], width)
            weights = self.param(f"L{stage}_kernel", nn.initializers.he_normal(), kernel_shape, jnp.float32)
            bias = self.param(f"L{stage}_bias", nn.initializers.zeros, (1, 1, 1, width), jnp.float32)
            x = convolution.convolve(x, weights.astype(x.dtype), padding=1)
            x = nn.relu(convolution.max_pool(x) + bias)
        x = nn.Dense(_LOCALISATION_HIDDEN_WIDTH, name="hidden")(_flatten_maps(x))
        x = nn.relu(nn.LayerNorm(name="norm")(x))
        offset = nn.Dense(6, kernel_init=nn.initializers.zeros, name="affine")(x)
        bounded_offset = _MAX_AFFINE_OFFSET * jnp.tanh(_AFFINE_OFFSET_GAIN * offset)
        return jnp.eye(2, 3, dtype=x.dtype)[None] + bounded_offset.reshape(-1, 2, 3)


class Network(nn.Module):
    """The base class of both networks, with their settings. The defaults are the paper's.

    Attributes:
      classes: the number of logits.
      widths: the number of feature maps in each of the three stages.
      kernel_sizes: the height and width of each stage's convolution kernels.
      dense_width: the number of units in the fully connected layer. With 0, `ModernCNN` omits that layer.
      contrast: the input normalisation: "none"; "standard", for zero mean and unit variance per image; or "local", for
        local contrast normalisation.
      transformer: whether a spatial transformer first applies a learned affine transform to each image.
    """

    classes: int = 43
    widths: tuple[int, ...] = (100, 150, 250)
    kernel_sizes: tuple[int, ...] = (7, 4, 4)
    dense_width: int = 300
    contrast: str = "standard"
    transformer: bool = False

    def __post_init__(self) -> None:
        for name, values in ("widths", self.widths), ("kernel_sizes", self.kernel_sizes):
            if len(values) != 3 or min(values) < 1:
                raise InputError(f"{name} must be three positive integers, one per stage, not {values}.")
        min_dense_width = 0 if isinstance(self, ModernCNN) else 1
        if self.dense_width < min_dense_width:
            raise InputError(f"dense_width must be at least {min_dense_width}, not {self.dense_width}.")
        if self.contrast not in contrast.METHODS:
            raise InputError(f"contrast must be one of {', '.join(contrast.METHODS)}, not {self.contrast!r}.")
        super().__post_init__()

    def _preprocess_images(self, images: jax.Array) -> jax.Array:
        """Normalises and warps (b, h, w, c) `images`, and returns them in the (h, w, b, c) layout of `convolution`."""
        if images.ndim != 4:
            raise InputError(f"images must have shape (batch, height, width, channels), not {images.shape}.")
        images = contrast.METHODS[self.contrast](contrast.to_unit_range(jnp.asarray(images)))
        if self.transformer:
            images = sampling.warp(images, _LocalisationNetwork(name="transformer")(images))
        return jnp.moveaxis(images, 0, 2)

    def _apply_convolution(
        self, name: str, x: jax.Array, stage: int, kernel_init: Callable, padding: int = 0
    ) -> jax.Array:
        kernel_size = self.kernel_sizes[stage]
        if min(x.shape[:2]) + 2 * padding - kernel_size < 1:
            raise InputError(
                f"The input of layer {name} is {x.shape[0]}×{x.shape[1]}, too small for a {kernel_size}×{kernel_size} "
                "kernel and pooling. Use larger images or smaller kernel_sizes."
            )
        kernel_shape = (kernel_size, kernel_size, x.shape[-1], self.widths[stage])
        weights = self.param(f"{name}_kernel", kernel_init, kernel_shape, jnp.float32)
        return convolution.convolve(x, weights.astype(x.dtype), padding=padding)

    def _sow_activations(self, collection: str, name: str, x: jax.Array) -> None:
        """Sows (h, w, b, m) maps or (b, m) vectors with the batch axis first, except during `init`."""
        if not self.is_initializing():
            self.sow(collection, name, jnp.moveaxis(x, 2, 0) if x.ndim == 4 else x)


class PaperCNN(Network):
    """The paper's network: three tanh convolutions without padding, each max-pooled, then a dense layer.

    Its settings are those of `Network`.

    Example:
      >>> from mlf_kelm_jax import cnn, features
      >>> features.dimension(cnn.PaperCNN(), (48, 48, 1))
      7000
    """

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool = False, axis_name: str | None = None) -> jax.Array:
        x = self._preprocess_images(images)
        for stage, width in enumerate(self.widths):
            name = f"C{2 * stage + 1}"
            x = self._apply_convolution(name, x, stage, _init_uniform)
            bias = self.param(f"{name}_bias", _init_uniform, (1, 1, 1, width))
            self._sow_activations("layers", name, jnp.tanh(x + bias))
            # tanh is monotonic, so pooling before it gives the same maps with a quarter of the evaluations.
            x = jnp.tanh(convolution.max_pool(x) + bias)
            self._sow_activations("intermediates", f"P{2 * stage + 2}", x)
        x = nn.Dense(self.dense_width, kernel_init=_init_uniform, bias_init=_init_uniform, name="F7")(_flatten_maps(x))
        x = jnp.tanh(x)
        self._sow_activations("layers", "FC", x)
        return nn.Dense(self.classes, kernel_init=_init_uniform, bias_init=_init_uniform, name="softmax")(x)


class ModernCNN(Network):
    """A small network with padding, batch normalisation, ReLU and one residual convolution per stage.

    Its settings are those of `Network`, with other defaults. The kernel sizes must be odd.
    """

    widths: tuple[int, ...] = (32, 64, 128)
    kernel_sizes: tuple[int, ...] = (3, 3, 3)
    dense_width: int = 128

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool = False, axis_name: str | None = None) -> jax.Array:
        if not all(kernel_size % 2 for kernel_size in self.kernel_sizes):
            raise InputError(f"ModernCNN needs odd kernel_sizes, not {self.kernel_sizes}.")

        def apply_norm_relu(name: str, x: jax.Array) -> jax.Array:
            batch_norm = nn.BatchNorm(
                use_running_average=not train, momentum=_BATCH_NORM_MOMENTUM, axis_name=axis_name, name=f"{name}_norm"
            )
            return nn.relu(batch_norm(x.reshape(-1, x.shape[-1])).reshape(x.shape))

        kernel_init = nn.initializers.he_normal()
        x = self._preprocess_images(images)
        for stage, kernel_size in enumerate(self.kernel_sizes):
            name, residual_name = f"C{2 * stage + 1}", f"R{2 * stage + 2}"
            x = self._apply_convolution(name, x, stage, kernel_init, padding=kernel_size // 2)
            self._sow_activations("layers", name, x)
            x = apply_norm_relu(name, convolution.max_pool(x))
            residual = self._apply_convolution(residual_name, x, stage, kernel_init, padding=kernel_size // 2)
            x = x + apply_norm_relu(residual_name, residual)
            self._sow_activations("intermediates", f"P{2 * stage + 2}", x)

        x = _flatten_maps(convolution.max_pool(x))
        if self.dense_width:
            x = apply_norm_relu("F7", nn.Dense(self.dense_width, use_bias=False, name="F7")(x))
        else:
            x = x / _FLATTENED_INPUT_DIVISOR
        self._sow_activations("layers", "FC", x)
        return nn.Dense(self.classes, name="softmax")(x)


# By the name in flags and in model files.
ARCHITECTURES: dict[str, type[Network]] = {"paper": PaperCNN, "modern": ModernCNN}


def is_built_in(network: nn.Module) -> bool:
    """Returns whether the exact type of `network` is in `ARCHITECTURES`, so that its settings rebuild it."""
    return type(network) in ARCHITECTURES.values()


def get_architecture_name(network: nn.Module) -> str:
    """Returns the key of the type of `network` in `ARCHITECTURES`."""
    for name, architecture in ARCHITECTURES.items():
        if type(network) is architecture:
            return name
    raise InputError(f"network must be a PaperCNN or a ModernCNN, not {type(network).__name__}.")


def describe_network(network: nn.Module) -> dict[str, object]:
    """Returns the architecture's name and the settings of a built-in `network`, for reports and cache keys."""
    setting_names = ("classes", "widths", "kernel_sizes", "dense_width", "contrast", "transformer")
    return {"architecture": get_architecture_name(network)} | {name: getattr(network, name) for name in setting_names}


def _init_uniform(key: jax.Array, shape: tuple[int, ...], dtype: jax.typing.DTypeLike = jnp.float32) -> jax.Array:
    return jax.random.uniform(key, shape, dtype, -_PAPER_INIT_BOUND, _PAPER_INIT_BOUND)


def _flatten_maps(maps: jax.Array) -> jax.Array:
    """Reshapes (h, w, b, m) `maps` to (b, h · w · m)."""
    return jnp.moveaxis(maps, 2, 0).reshape(maps.shape[2], -1)
