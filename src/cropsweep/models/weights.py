"""Pretrained weights: where they are kept, and fetching them when they are not there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cropsweep.errors import InputError

# Only safetensors files are taken from the hub, so nothing downloaded from it is ever unpickled.
_HUB_FILES = {"open_clip_pytorch_model.bin": "open_clip_model.safetensors"}

_provided: dict[str, Path] = {}


@contextmanager
def provided(tag: str, file: Path) -> Iterator[None]:
    """Within this block `file` stands for the tag, so a node needs no way to a model hub."""
    _provided[tag] = file
    try:
        yield
    finally:
        _provided.pop(tag, None)


def weights_file(tag: str) -> Path:
    """The local file for a tag such as timm/resnet18.a1_in1k. A cached file costs no network request."""
    if tag in _provided:
        return _provided[tag]
    library, network = tag.split("/", 1)
    try:
        return _timm_file(network) if library == "timm" else _torchvision_file(network)
    except Exception as error:  # The clients' network errors share no narrower base class.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(
            f"The pretrained weights {tag} are not on this machine and could not be downloaded ({cause}). "
            "Connect to the network and run again, or set model.pretrained=false to train from scratch."
        ) from error


def _timm_file(network: str) -> Path:
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    config = timm.models.get_pretrained_cfg(network)
    assert config is not None and config.hf_hub_id
    filename = _HUB_FILES.get(config.hf_hub_filename or "", "model.safetensors")
    cached = try_to_load_from_cache(config.hf_hub_id, filename)
    return Path(cached if isinstance(cached, str) else hf_hub_download(config.hf_hub_id, filename))


def _torchvision_file(network: str) -> Path:
    import torch.hub
    from torchvision.models import get_model_weights

    name, tag = network.split(".")
    url = get_model_weights(name)[tag].url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rsplit("/", 1)[1])
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file's name ends with the start of its SHA-256.
        torch.hub.download_url_to_file(url, str(path), path.stem.rsplit("-", 1)[1], progress=False)
    return path
