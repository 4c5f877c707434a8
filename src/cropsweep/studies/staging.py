"""Getting a trial's pack and pretrained weights to nodes that share no disk with the driver."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from cropsweep import cache
from cropsweep.models.weights import provided, weights_file
from cropsweep.storage import Location, shared_folder
from cropsweep.studies.plan import TrialOrder


def share(order: TrialOrder) -> TrialOrder:
    """On the driver: the same order, for any node that can reach OUT. Each file is uploaded once."""
    folder, tag = shared_folder(order.out), order.settings.weights
    # A pack is named by its content already.
    pack = _stored(order.pack.path, folder / "packs" / order.pack.name, order.claim)
    if not tag:
        return replace(order, pack=pack)
    file = weights_file(tag)
    name = _content_name(file, file.stat().st_mtime_ns)
    return replace(order, pack=pack, weights=_stored(file, folder / "weights" / name, order.claim))


@contextmanager
def staged(order: TrialOrder) -> Iterator[Path]:
    """On a node: yield the local pack, with the weights at hand. The cache keeps both until the end."""
    with cache.holding(), ExitStack() as stack:
        if order.weights and order.settings.weights:
            stack.enter_context(provided(order.settings.weights, cache.fetched(order.weights, "weights")))
        is_shared = order.pack.parent == shared_folder(order.out) / "packs"
        yield cache.fetched(order.pack, "packs") if is_shared else order.pack.path


@lru_cache(maxsize=256)
def _stored(file: Path, shared: Location, claim: str | None) -> Location:
    """`claim` makes each run look again, since the shared folder may be emptied between runs."""
    if shared.size() != file.stat().st_size:
        shared.upload(file)
    return shared


@lru_cache(maxsize=256)
def _content_name(file: Path, modified_ns: int) -> str:
    with file.open("rb") as stream:
        # Loaders tell the format by the suffix.
        return hashlib.file_digest(stream, "sha256").hexdigest()[:24] + file.suffix
