"""Runs `mlf-kelm` in this process, and writes directories of synthetic signs for it."""

import csv
import gc
import io
import logging
import sys

import pytest
from PIL import Image

from mlf_kelm_jax.cli import main
from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.data.dataset import ImageFormat


def run(*arguments):
    """Runs a command, and returns its exit status, stdout and stderr."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    logger = logging.getLogger("mlf_kelm_jax")
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(SystemExit) as raised:
        monkeypatch.setattr(sys, "argv", ["mlf-kelm", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdout", stdout)
        monkeypatch.setattr(sys, "stderr", stderr)
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(logger, "propagate", True)
        # Frozen objects are never collected, so the test process would keep the garbage of earlier tests.
        monkeypatch.setattr(gc, "freeze", lambda: None)
        main.main()
    return raised.value.code, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode()


def predict(*arguments):
    """Runs `predict`, asserts that it succeeds, and returns its CSV records."""
    status, stdout, stderr = run("predict", "--format=csv", *arguments)
    assert status == 0, stderr
    return list(csv.DictReader(io.StringIO(stdout)))


def load_synthetic_signs():
    """Returns a small synthetic dataset of 64 x 64 RGB images."""
    return synthetic.load(ImageFormat(64, colour=True), tracks=6)


def write_class_directories(root, split, labels_by_name, image_counts):
    """Writes one subdirectory of `root` per name, with evenly spaced images of that name's label in `split`."""
    for (name, label), image_count in zip(labels_by_name.items(), image_counts, strict=True):
        (root / name).mkdir(parents=True)
        images = split.images[split.labels == label]
        stride = len(images) // image_count
        for index, image in enumerate(images[::stride][:image_count]):
            Image.fromarray(image).save(root / name / f"sign {index}.png")
    return root
