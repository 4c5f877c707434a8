"""Tensors with a JSON header in one safetensors file, so loading never unpickles."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cropsweep.errors import InputError
from cropsweep.records import FORMAT
from cropsweep.storage import Location

Tensors = dict[str, Tensor]


class Damaged(InputError):
    """A file that was cut short or altered."""


def snapshot(tensors: Mapping[str, Tensor], device: torch.device | str = "cpu") -> Tensors:
    return {
        name: tensor.detach().to(device, memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }


def save_tensors(location: Location, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    flat = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    stored = {**header, "format": FORMAT}
    stored["crc32"] = _checksum(flat, stored)
    with location.writing() as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        try:
            safetensors.torch.save_file(flat, scratch, {"cropsweep": json.dumps(stored)})
        except safetensors.SafetensorError as error:  # how the library reports a full disk
            raise OSError(str(error)) from error
        scratch.chmod(usual_mode)  # safetensors makes its files readable by their owner alone


def load_tensors(location: Location) -> tuple[Tensors, dict[str, Any]]:
    content = location.read_bytes()
    try:
        tensors = safetensors.torch.load(content)
        # The file starts with its JSON header's length; the library reads metadata from paths only.
        header_end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8:header_end])["__metadata__"]["cropsweep"])
        # The first release stored no checksum.
        if "crc32" in header and header.pop("crc32") != _checksum(tensors, header):
            raise ValueError("the checksum differs")
        is_newer = header["format"] > FORMAT
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise Damaged(f"{location} is damaged. Delete {location.parent} and run the job again.") from error
    if is_newer:
        raise InputError(f"{location} was written by a newer cropsweep. Upgrade to open it.")
    return tensors, header


def _checksum(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> int:
    total = zlib.crc32(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).numpy().data, total)
    return total
