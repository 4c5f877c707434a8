"""Importing torch and timm in half the usual time, which is most of what one prediction takes."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_COMPILER_UTILITIES = "torch._dynamo.utils"
# It imports the compiler too. timm does without it, and no model option asks for it.
_PACKED_ATTENTION = "torch.nn.attention.varlen"


def import_libraries() -> None:
    """torchvision and timm each import torch's compiler for one function, and prediction compiles nothing.

    For the command line's own process only: what timm marks as not to be compiled loses that mark.
    """
    if "torch" in sys.modules:
        return
    gc.disable()  # imports make millions of objects, and none of them is garbage
    import torch

    stand_in, disable = ModuleType(_COMPILER_UTILITIES), torch.compiler.disable
    vars(stand_in)["__getattr__"] = _utility
    sys.modules.setdefault(_COMPILER_UTILITIES, stand_in)
    vars(torch.compiler)["disable"] = lambda function=None, *_, **__: function or (lambda later: later)
    sys.modules[_PACKED_ATTENTION] = None  # type: ignore[assignment]
    try:
        import timm  # noqa: F401
    finally:
        del sys.modules[_PACKED_ATTENTION]
        vars(torch.compiler)["disable"] = disable
        if sys.modules.get(_COMPILER_UTILITIES) is stand_in:
            del sys.modules[_COMPILER_UTILITIES]
        gc.freeze()
        gc.enable()


def _utility(name: str) -> Any:
    """The stand-in answers one request, and then gives way to the real module."""
    if name.startswith("__"):
        raise AttributeError(name)
    del sys.modules[_COMPILER_UTILITIES]
    if name == "is_compile_supported":
        return lambda *arguments: getattr(import_module(_COMPILER_UTILITIES), name)(*arguments)
    return getattr(import_module(_COMPILER_UTILITIES), name)
