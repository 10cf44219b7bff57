"""Lets TFDS's builders, such as those of MNIST and CIFAR, prepare their data without TensorFlow.

Most builders use TensorFlow only to open files and to encode arrays as PNG.
"""

import contextlib
import glob
import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.download import extractor


class _StubModule(types.SimpleNamespace):
    """A namespace whose missing attributes raise `ImportError`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ImportError(f"its builder uses TensorFlow's {name}. Install tensorflow to prepare it once.")


_GFILE_STUB = _StubModule(
    GFile=open, listdir=os.listdir, walk=os.walk, glob=glob.glob, exists=os.path.exists, isdir=os.path.isdir
)
_TENSORFLOW_STUB = _StubModule(io=_StubModule(gfile=_GFILE_STUB), compat=_StubModule(as_text=os.fsdecode))


def to_pil_image(pixels: np.ndarray) -> Image.Image:
    """Converts a (height, width, channels) array to a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


@contextlib.contextmanager
def patch_builder(builder: tfds.core.DatasetBuilder, image_key: str) -> Iterator[None]:
    """Replaces `builder`'s uses of TensorFlow with the standard library and Pillow, unless TensorFlow is installed."""
    image_feature = builder.info.features[image_key]
    encode_example = image_feature.encode_example

    def encode_with_pillow(image: Any) -> bytes:
        return encode_example(to_pil_image(image) if isinstance(image, np.ndarray) else image)

    with contextlib.ExitStack() as stack:
        if importlib.util.find_spec("tensorflow") is None:
            stack.enter_context(mock.patch.object(image_feature, "encode_example", encode_with_pillow))
            base_modules = {sys.modules[base.__module__] for base in type(builder).__mro__}
            builder_modules = [module for module in base_modules if ".core." not in module.__name__]
            for module in [extractor, *builder_modules]:
                if hasattr(module, "tf"):
                    stack.enter_context(mock.patch.dict(vars(module), tf=_TENSORFLOW_STUB))
        yield
