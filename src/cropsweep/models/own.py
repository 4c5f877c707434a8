"""A user's own model: a function in a Python file, named as `my_net.py:build`.

A trial knows the file by its content. Code runs only from this machine's store of the files that its
user has named, never out of OUT, so loading a stranger's run executes nothing.
"""

from __future__ import annotations

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cropsweep.errors import InputError, suggest
from cropsweep.job import OWN_MODEL, Model
from cropsweep.storage import Location, cache_folder

if TYPE_CHECKING:
    from torch import nn

MAX_FILE_BYTES = 10 << 20
# The function gets these if it names them.
_OFFERED = ("image_size", "pretrained")


def is_own(name: str) -> bool:
    return OWN_MODEL.fullmatch(name) is not None


def keep(source: bytes) -> str:
    """Admit a model file's content to this machine's store, and return its digest."""
    digest = hashlib.sha256(source).hexdigest()
    if not _stored(digest).is_file():
        Location.of(_stored(digest)).write_bytes(source)
    return digest


def trust(path: str | Path) -> str:
    """Let a file's code run here: its user has named it."""
    file = Location.of(path)
    if not file.is_file():
        raise InputError(
            f"The model file {file} does not exist. Its path is relative to the file that names it."
        )
    if len(source := file.read_bytes()) > MAX_FILE_BYTES:
        raise InputError(f"The model file {file} is over 10 MiB. Keep weights and data out of it.")
    return keep(source)


def pinned(model: Model, digest_of: Callable[[str], str] = trust) -> Model:
    """A model that the user's job names, with its file's digest in place of the folder.

    Only a pinned model can be built. A name that comes out of OUT must never be passed here.
    """
    if not is_own(model.name):
        return model
    path, function = model.name.rsplit(":", 1)
    return model.model_copy(update={"name": f"{Path(path).name}:{function}", "sha256": digest_of(path)})


def source(model: Model) -> bytes:
    file = _stored(model.sha256 or "")
    if not file.is_file():
        raise InputError(
            f"The code in {model.name.rsplit(':', 1)[0]} builds this model, and this machine has not been "
            "given that version of it. Pass the file with --model-file. The trial's folder holds a copy, "
            "model.py: read it first, as it will run with your rights."
        )
    return file.read_bytes()


def options(model: Model) -> dict[str, Any]:
    """The options given, checked against the function's parameters, and its plain defaults."""
    parameters = inspect.signature(_function(model)).parameters
    named = {n: p for n, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if "num_classes" not in named:
        raise InputError(f"{model.name} has no parameter num_classes. Write def build(num_classes, ...).")
    own = {name: p.default for name, p in named.items() if name not in ("num_classes", *_OFFERED)}
    for option in model.options:
        if option in ("num_classes", *_OFFERED) or not (option in own or takes_any):
            raise InputError(f"model.{option} is not an option of {model.name}. {suggest(option, own)}")
    for name, default in own.items():
        if default is inspect.Parameter.empty and name not in model.options:
            raise InputError(
                f"{model.name} needs a value for {name}. Set model.{name}, or give it a default."
            )
    # With defaults spelled out, an ablation value that equals one is the same trial as the base.
    plain = {
        name: value
        for name, value in own.items()
        if isinstance(value, bool | int | float | str) and name not in Model.model_fields
    }
    return plain | model.options


def build(model: Model, num_classes: int, image_size: tuple[int, int], load_weights: bool) -> nn.Module:
    from torch import nn

    function = _function(model)
    offered = {"image_size": tuple(image_size), "pretrained": load_weights and bool(model.pretrained)}
    wanted = {
        name: value for name, value in offered.items() if name in inspect.signature(function).parameters
    }
    with explained(model, "failed"):
        network = function(num_classes=num_classes, **wanted, **model.options)
    if not isinstance(network, nn.Module):
        raise InputError(f"{model.name} returned {type(network).__name__}. Return a torch.nn.Module.")
    return network


def is_pretrained(model: Model) -> bool:
    """As the job says, or else as the function's own `pretrained` parameter does."""
    parameter = inspect.signature(_function(model)).parameters.get("pretrained")
    if model.pretrained and not parameter:
        raise InputError(f"model.pretrained is set, but {model.name} has no parameter pretrained. Add one.")
    return model.pretrained if model.pretrained is not None else bool(parameter and parameter.default)


@contextmanager
def explained(model: Model, what: str) -> Iterator[None]:
    """Turn an error in the user's code into one line that says where it arose."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        file = str(_stored(model.sha256 or ""))
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        lines += [error.lineno] if isinstance(error, SyntaxError) else []
        cause = error.msg if isinstance(error, SyntaxError) else str(error).strip().partition("\n")[0]
        remedy = "Correct the file."
        if isinstance(error, ImportError):
            remedy = "Install that package, or move the code into the model file: only that one file travels."
        place = f", at line {lines[-1]}" if lines else ""
        raise InputError(
            f"{model.name} {what}{place}: {type(error).__name__}: {cause.rstrip('.')}. {remedy}"
        ) from error


def _function(model: Model) -> Callable[..., Any]:
    name = model.name.rsplit(":", 1)[1]
    with explained(model, "cannot be loaded"):
        module = _module(source(model))
    if not callable(function := getattr(module, name, None)):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise InputError(f"{model.name}: the file has no function '{name}'. {suggest(name, own)}")
    return function


@cache
def _module(content: bytes) -> ModuleType:
    digest = hashlib.sha256(content).hexdigest()
    module = sys.modules[f"cropsweep_own_{digest[:16]}"] = ModuleType(f"cropsweep_own_{digest[:16]}")
    module.__file__ = str(_stored(digest))
    exec(compile(content, module.__file__, "exec", dont_inherit=True), vars(module))
    return module


def _stored(digest: str) -> Path:
    return cache_folder("code") / f"{digest}.py"
