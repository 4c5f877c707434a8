"""From fitted pixels to the network's input: the one path that training and prediction share."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cropsweep.records import Preprocessing

PADDING = 128


class Preprocessor:
    def __init__(self, settings: Preprocessing, device: torch.device) -> None:
        self._settings, self._device = settings, device
        # As long as a row of pixels: a CPU broadcasts three values several times more slowly.
        self._mean = torch.tensor(settings.mean, device=device).repeat(settings.image_size[1])
        self._std = torch.tensor(settings.std, device=device).repeat(settings.image_size[1])

    def stack(self, images: Sequence[np.ndarray]) -> Tensor:
        """Centre each image on the canvas: (N, H, W, 3) on the host, from 0 to 255, as bytes if it can."""
        height, width = self._settings.image_size
        deep = any(pixels.dtype != np.uint8 for pixels in images)
        stacked = torch.empty(
            (len(images), height, width, 3),
            dtype=torch.float32 if deep else torch.uint8,
            pin_memory=self._device.type == "cuda",
        )
        canvases = stacked.numpy()
        canvases.fill(PADDING)
        for canvas, pixels in zip(canvases, images, strict=True):
            top, left = (height - pixels.shape[0]) // 2, (width - pixels.shape[1]) // 2
            canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = self.levels(pixels)
        return stacked

    def levels(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels on the scale from 0 to 255: as floats where they had 16 bits."""
        if pixels.dtype != np.uint16:
            return pixels
        low, high = self._settings.deep_range or (0, 65535)
        return (pixels.astype(np.float32) - low) * (255 / max(high - low, 1))

    def inputs(self, images: Sequence[np.ndarray]) -> Tensor:
        """The network's input for fitted images, without augmentation."""
        return self.normalise(self.to_device(self.stack(images)))

    def to_device(self, stacked: Tensor) -> Tensor:
        """(N, 3, H, W) from 0 to 1."""
        moved = stacked.to(self._device, non_blocking=self._device.type == "cuda")
        return moved.to(torch.float32, copy=True).div_(255).permute(0, 3, 1, 2)

    def normalise(self, images: Tensor) -> Tensor:
        """May change `images`. The result is in channels-last memory."""
        pixels = images.permute(0, 2, 3, 1).contiguous()
        pixels.flatten(2).sub_(self._mean).div_(self._std)
        return pixels.permute(0, 3, 1, 2)
