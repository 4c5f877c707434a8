"""Tensors with a JSON header in one safetensors file, so loading never unpickles."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cropsweep.errors import InputError
from cropsweep.records import FORMAT
from cropsweep.storage import Location

Tensors = dict[str, Tensor]


def snapshot(tensors: Mapping[str, Tensor]) -> Tensors:
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }


def save_tensors(location: Location, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    flat = {name: tensor.contiguous() for name, tensor in tensors.items()}
    with location.writing() as scratch:
        safetensors.torch.save_file(flat, scratch, {"cropsweep": json.dumps({**header, "format": FORMAT})})


def load_tensors(location: Location) -> tuple[Tensors, dict[str, Any]]:
    content = location.read_bytes()
    try:
        tensors = safetensors.torch.load(content)
        # The file starts with its JSON header's length; the library reads metadata from paths only.
        header_end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8:header_end])["__metadata__"]["cropsweep"])
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(f"{location} is damaged. Delete {location.parent} and run the job again.") from error
    if header["format"] > FORMAT:
        raise InputError(f"{location} was written by a newer cropsweep. Upgrade to open it.")
    return tensors, header
