"""Building a network without drawing the weights that a file then replaces."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = {"normal_", "uniform_", "kaiming_uniform_", "kaiming_normal_", "trunc_normal_"}


class SkipRandomFills(TorchFunctionMode):
    """Drawing weights that a checkpoint then overwrites is most of the time a large model takes to build."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _RANDOM_FILLS:
            target: Tensor = args[0] if args else kwargs["tensor"]
            if isinstance(target, nn.Parameter):
                return target
        return func(*args, **kwargs)
