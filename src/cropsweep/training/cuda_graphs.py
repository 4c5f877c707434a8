"""Replaying recorded kernels. At small batches, launching them one by one takes longer than they do."""

import gc
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

Work = Callable[..., Tensor]


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded. There is one other, since each keeps workspaces for good."""
    return torch.cuda.Stream(device)


class Graphs:
    """Work runs as usual the first time that it meets a shape, is recorded the second time, and then replays.

    The first run lets cuDNN choose its kernels and the optimiser make its state. No run is a rehearsal, so
    there is nothing to undo.
    """

    def __init__(self, device: torch.device) -> None:
        gc.collect()  # a failed trial's graphs, whose end would otherwise spoil a recording
        self._stream = _recording_stream(device)
        self._met: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}

    def run(self, name: str, work: Work, *inputs: Tensor) -> Tensor:
        """`work(*inputs)`. Under one name it must launch the same kernels, and never wait for the device."""
        key = (name, *(tensor.shape for tensor in inputs))
        if key not in self._met:
            self._met.add(key)
            if self._recordings:  # this run would need as much memory again as they hold
                self._recordings.clear()
                torch.cuda.empty_cache()
            return self._launch(work, inputs)
        if key not in self._recordings:
            self._recordings[key] = self._record(work, [tensor.clone() for tensor in inputs])
        recording = self._recordings[key]
        for recorded, given in zip(recording.inputs, inputs, strict=True):
            recorded.copy_(given)
        recording.graph.replay()
        return recording.output.clone()  # the recordings share their memory

    def _launch(self, work: Work, inputs: Sequence[Tensor]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = work(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output

    def _record(self, work: Work, inputs: list[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        pool = next((earlier.graph.pool() for earlier in self._recordings.values()), None)
        # Another thread is reading the next batch into pinned memory, which the default mode forbids.
        with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            return _Recording(graph, inputs, work(*inputs))


class Replayed(nn.Module):
    """Stands for a network that is being evaluated."""

    def __init__(self, network: nn.Module, graphs: Graphs) -> None:
        super().__init__()
        self._network, self._graphs = network, graphs

    def forward(self, inputs: Tensor) -> Tensor:
        return self._graphs.run("evaluation", self._network, inputs)
