"""A line of a table that sets cropsweep against a peer."""

from dataclasses import dataclass

HEADER = ("| Work | cropsweep | Peer | Ratio |", "|---|---|---|--:|")


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str
    ratio: float | None  # above 1 where cropsweep is faster

    def markdown(self) -> str:
        return f"| {self.work} | {self.ours} | {self.peer} | {f'{self.ratio:.2f}×' if self.ratio else ''} |"
