"""Affine warps of batches.

A warp is a (2, 3) matrix from output to input position. Both run from -1 to 1 across the canvas.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def make_warps(
    canvas: tuple[int, int], mirror: np.ndarray, degrees: np.ndarray, scale: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """One warp per image. `mirror` (±1) and `shift` (fractions of the side) have an x and a y column."""
    height, width = canvas
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    # Positions are stretched to a square, so an unsheared rotation needs the aspect ratio.
    turn = np.stack([cos, -sin * height / width, sin * width / height, cos], axis=1).reshape(-1, 2, 2)
    linear = turn * mirror[:, None, :] / scale[:, None, None]
    return np.concatenate([linear, 2 * shift[:, :, None]], axis=2).astype(np.float32)


def warp_images(images: Tensor, warps: Tensor) -> Tensor:
    # Clamping repeats the edge, which continues a plain background. MPS has no "border" padding mode.
    height, width = images.shape[-2:]
    grid = _grid(images, warps)
    grid[..., 0].clamp_(1 / width - 1, 1 - 1 / width)
    grid[..., 1].clamp_(1 / height - 1, 1 - 1 / height)
    return functional.grid_sample(images, grid, align_corners=False)


def in_pixels(warp: np.ndarray, canvas: tuple[int, int]) -> np.ndarray:
    """The same warp, between positions that run from 0 to the canvas's width and height."""
    half = np.array(canvas[::-1]) / 2
    linear = warp[:, :2] * half[:, None] / half
    return np.column_stack([linear, (warp[:, 2] + 1) * half - linear @ half])


def _grid(images: Tensor, warps: Tensor) -> Tensor:
    # Two broadcasts are several times faster on CPU than affine_grid's batched product.
    height, width = images.shape[-2:]
    across = (torch.arange(width, device=images.device) * 2 + 1) / width - 1
    down = (torch.arange(height, device=images.device) * 2 + 1) / height - 1
    columns = warps[:, None, None]
    return columns[..., 0] * across[:, None] + (columns[..., 1] * down[:, None, None] + columns[..., 2])
