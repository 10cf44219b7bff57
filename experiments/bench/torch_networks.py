"""The paper's CNN and its pooling in PyTorch, with channels last and tanh after pooling, as in `cnn.PaperCNN`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The batch size of `features.extract` on the same device.
_INFERENCE_BATCH_SIZE = 32 if _DEVICE == "cpu" else 256

# On a GPU, JAX by default uses TF32 and autotunes its convolutions.
torch.backends.cuda.matmul.allow_tf32 = True
torch.backends.cudnn.allow_tf32 = True
torch.backends.cudnn.benchmark = True


class _PaperCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList([nn.Conv2d(1, 100, 7), nn.Conv2d(100, 150, 4), nn.Conv2d(150, 250, 4)])
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(2250, 300), nn.Tanh(), nn.Linear(300, 43))
        self.to(_DEVICE).to(memory_format=torch.channels_last)

    def forward(self, images: Any) -> list[Any]:
        """Returns the feature maps P2, P4 and P6 of (batch, height, width, 1) uint8 `images`."""
        x = images.permute(0, 3, 1, 2) / 255
        x = (x - x.mean((1, 2, 3), keepdim=True)) / (x.std((1, 2, 3), keepdim=True) + 1 / 255)
        feature_maps = []
        for convolution in self.convolutions:
            x = functional.max_pool2d(convolution(x), 2).tanh()
            feature_maps.append(x)
        return feature_maps


def make_training_epoch(images: np.ndarray, labels: np.ndarray, batch_size: int) -> Callable[[], float]:
    """Returns a function that trains for one epoch with AdamW, and returns the last batch's loss."""
    network = _PaperCNN()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    image_batches = torch.as_tensor(images, device=_DEVICE).split(batch_size)
    label_batches = torch.as_tensor(labels, device=_DEVICE).long().split(batch_size)

    def train_epoch() -> float:
        for batch_images, batch_labels in zip(image_batches, label_batches, strict=True):
            optimizer.zero_grad()
            loss = functional.cross_entropy(network.head(network(batch_images)[-1]), batch_labels)
            loss.backward()
            optimizer.step()
        return loss.item()

    return train_epoch


def make_feature_extraction(images: np.ndarray) -> Callable[[], Any]:
    """Returns a function that computes the pooled features of `images`, from host memory to host memory."""
    network = _PaperCNN()

    def extract_features() -> Any:
        with torch.inference_mode():
            batches = torch.as_tensor(images, device=_DEVICE).split(_INFERENCE_BATCH_SIZE)
            return torch.cat([torch.cat([_pool_maps(maps) for maps in network(batch)], 1) for batch in batches]).cpu()

    return extract_features


def make_pooling(feature_maps: np.ndarray) -> Callable[[], float]:
    """Returns a function that pools `feature_maps`, and reads one value to synchronise with a GPU."""
    device_maps = torch.as_tensor(feature_maps, device=_DEVICE).permute(0, 3, 1, 2)
    return lambda: _pool_maps(device_maps)[0, 0].item()


def _pool_maps(feature_maps: Any) -> Any:
    return torch.cat([functional.adaptive_max_pool2d(feature_maps, scale).flatten(1) for scale in (1, 2, 3)], 1)
