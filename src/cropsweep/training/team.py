"""The processes that train one trial together. Alone, every operation here is a no-op."""

import numpy as np
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


class Team:
    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1
        self.is_leader = self.rank == 0

    def share(self, items: np.ndarray) -> np.ndarray:
        """This worker's run of `items`. Nothing is padded, so each item is counted once."""
        return np.array_split(items, self.size)[self.rank]

    def gather[T](self, value: T) -> list[T]:
        """Every worker's value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def join[T](self, outputs: list[T]) -> list[T]:
        """The outputs for all of what `share` divided, in its order."""
        return [output for part in self.gather(outputs) for output in part]

    def synchronised(self, network: nn.Module) -> nn.Module:
        """`network`, with its gradients averaged over the workers."""
        if self.size == 1:
            return network
        # A batch without objects leaves parts of a detector unused, and a user's model may do likewise.
        return DistributedDataParallel(
            network, broadcast_buffers=False, gradient_as_bucket_view=True, find_unused_parameters=True
        )

    def adopt_leaders_buffers(self, model: nn.Module) -> None:
        """Batch-norm statistics drift apart in an epoch; all must score the model that the leader saves."""
        if self.size > 1:
            for buffer in model.buffers():
                shared = buffer.contiguous()
                distributed.broadcast(shared, 0)
                buffer.copy_(shared)
