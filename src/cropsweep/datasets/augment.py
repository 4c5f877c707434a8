"""Batched augmentation on the device. A sample's draw depends on the seed, the view and the sample alone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cropsweep.datasets.geometry import make_warps, warp_images
from cropsweep.job import Augment

_NOISE_OFFSETS = 1 << 16
_MASK_SIDES = (0.15, 0.4)  # of the canvas: enough to hide a part, rarely the whole symptom


@dataclass(frozen=True)
class Draws:
    """Where each sample's random choices sit in its row of the table that `Augmenter.draw` makes."""

    warp = slice(0, 6)
    brightness, contrast, saturation, noise, noise_offset, binarize = range(6, 12)
    mask = slice(12, 16)


class Augmenter:
    def __init__(
        self, settings: Augment, canvas: tuple[int, int], seed: int, device: torch.device, sharp: bool = False
    ) -> None:
        """`sharp` shifts by whole pixels, which does not blur."""
        self._settings, self._canvas, self._seed, self._sharp = settings, canvas, seed, sharp
        self.is_active = any(settings.model_dump().values())
        if settings.noise:
            # Windows into one field give each sample its own noise with no generator state to carry.
            size = 3 * canvas[0] * canvas[1]
            field = np.random.default_rng(seed).standard_normal(size + _NOISE_OFFSETS, dtype=np.float32)
            self._noise_windows = torch.from_numpy(field).to(device).unfold(0, size, 1)

    def draw(self, view: int, count: int) -> np.ndarray:
        """The random choices of `count` samples, a row each."""
        settings, random = self._settings, np.random.default_rng([self._seed, view, 1])

        def around_zero(most: float, *columns: int) -> np.ndarray:
            return random.uniform(-most, most, (count, *columns))

        mirror = np.where(random.random((count, 2)) < [settings.flip, settings.vertical_flip], -1, 1)
        cut = random.uniform(0, settings.crop, count)
        shift = around_zero(settings.shift, 2) + around_zero(0.5, 2) * cut[:, None]
        if self._sharp:
            shift = np.rint(shift * self._canvas[::-1]) / self._canvas[::-1]
        scale = (1 + around_zero(settings.zoom)) / (1 - cut)
        warps = make_warps(self._canvas, mirror, around_zero(settings.rotate), scale, shift)
        sides = random.uniform(*_MASK_SIDES, (count, 2)) * (random.random((count, 1)) < settings.mask)
        corner = random.random((count, 2)) * (1 - sides)
        return np.column_stack(
            [
                warps.reshape(count, 6),
                1 + around_zero(settings.brightness),
                1 + around_zero(settings.contrast),
                1 + around_zero(settings.saturation),
                random.uniform(0, settings.noise, count),
                random.integers(_NOISE_OFFSETS, size=count),
                random.random(count) < settings.binarize,
                corner,
                corner + sides,
            ]
        ).astype(np.float32)

    def __call__(self, images: Tensor, draws: Tensor) -> Tensor:
        """Augment (N, 3, H, W) images with values from 0 to 1."""
        if not self.is_active:
            return images
        return self.recolour(warp_images(images, draws[:, Draws.warp].reshape(-1, 2, 3)), draws)

    def recolour(self, images: Tensor, draws: Tensor) -> Tensor:
        """The augmentations that move nothing."""
        settings = self._settings

        def each(column: int) -> Tensor:
            return draws[:, column, None, None, None]

        if settings.brightness or settings.contrast:
            level = images.mean((1, 2, 3), keepdim=True)
            gain, contrast = each(Draws.brightness), each(Draws.contrast)
            images.mul_(gain * contrast).add_(gain * (1 - contrast) * level)
        if settings.saturation:
            images = torch.lerp(images.mean(1, keepdim=True), images, each(Draws.saturation))
        if settings.noise:
            noise = self._noise_windows[draws[:, Draws.noise_offset].long()]
            images.addcmul_(noise.view(images.shape), each(Draws.noise))
        if settings.binarize:
            grey = images.mean(1, keepdim=True)
            binary = (grey > grey.mean((2, 3), keepdim=True)).float()
            images = torch.where(each(Draws.binarize) > 0, binary, images)
        if settings.mask:
            images.masked_fill_(self._inside(draws[:, Draws.mask]), 0)
        return images.clamp_(0, 1)

    def _inside(self, boxes: Tensor) -> Tensor:
        height, width = self._canvas
        left, top, right, bottom = boxes.T[:, :, None, None, None]
        across = torch.arange(width, device=boxes.device) / width
        down = torch.arange(height, device=boxes.device)[:, None] / height
        return (across >= left) & (across < right) & ((down >= top) & (down < bottom))
