"""A run in the terminal: live bars with the time left, or plain lines when piped."""

import sys
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cropsweep.records import Epoch, TrialResult, TrialSettings
from cropsweep.studies.watcher import Watcher

_PIPED_SECONDS = 10  # between progress lines, so that a log of quick epochs stays readable
_MOST_BARS = 12


@dataclass
class _Running:
    label: str
    settings: TrialSettings
    epochs_done: float | None = None  # None until its worker has started
    resumed_at: float = 0
    score: str = ""

    def share(self, epochs: float | None) -> float:
        return (epochs or 0) / (self.settings.train.epochs or 1)


class Terminal(Watcher):
    def __init__(self) -> None:
        # Bound to the stream itself, because sys.stdout is muted while Ray runs.
        self._console = Console(file=sys.stdout, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._running: dict[str, _Running] = {}
        self._step: tuple[str, int, int] | None = None
        self._left = self._quick = self._ended = 0
        self._work_ended = 0.0  # in trials, counting only what was trained now
        self._training_since: float | None = None
        # By trial, and None for the steps before training. A trial's first epoch always shows.
        self._next_line: dict[str | None, float] = {None: time.monotonic() + _PIPED_SECONDS}
        self._live = Live(
            console=self._console, get_renderable=self._view, transient=True, refresh_per_second=2
        )

    def __enter__(self) -> "Terminal":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, text: str) -> None:
        self._console.print(Text(text))

    def warn(self, text: str) -> None:
        self._console.print(Text(f"Warning: {text}", style="yellow"))

    def progress(self, what: str, done: int, total: int) -> None:
        self._step = (what, done, total) if done < total else None
        if done < total:
            self._say_when_piped(None, f"{what}: {done:,} of {total:,}")

    def trials_left(self, count: int, quick: int) -> None:
        self._left, self._quick = count, quick

    def trial_started(self, label: str, settings: TrialSettings) -> None:
        self._running[settings.name] = _Running(label, settings)

    def trial_step(self, name: str, epochs_done: float) -> None:
        trial = self._running[name]
        if trial.epochs_done is None:
            trial.resumed_at = epochs_done
            self._training_since = self._training_since or time.monotonic()
            if epochs_done:
                self.say(f"{trial.label}: resuming after epoch {epochs_done:.0f}")
        trial.epochs_done = epochs_done

    def trial_epoch(self, name: str, epoch: Epoch) -> None:
        trial = self._running[name]
        metric, epochs = trial.settings.train.metric, trial.settings.train.epochs
        trial.epochs_done = epoch.epoch
        trial.score = f"loss {epoch.train_loss:.3f}, val {metric} {epoch.val[metric]:.3f}"
        self._say_when_piped(
            name, f"{trial.label}: epoch {epoch.epoch}/{epochs}, {trial.score}; {self._time_left()}"
        )

    def trial_ended(self, name: str, result: TrialResult) -> None:
        trial = self._running.pop(name)
        self._next_line.pop(name, None)
        self._ended += 1
        self._left -= 1
        self._work_ended += 0 if trial.settings.grading else 1 - trial.share(trial.resumed_at)
        if result.status == "failed":
            self._console.print(Text(f"{trial.label}: failed. {result.error}", style="red"))
            return
        metric = trial.settings.train.metric
        scores = f"val {metric} {result.val[metric]:.3f}"
        if result.test:
            tested = "accuracy" if "accuracy" in result.test else metric
            scores += f", test {tested} {result.test[tested]:.3f}"
        self.say(f"{trial.label}: {result.status} in {result.train_seconds:.0f} s, {scores}")

    def _say_when_piped(self, trial: str | None, text: str) -> None:
        if not self._console.is_terminal and time.monotonic() >= self._next_line.get(trial, 0):
            self._next_line[trial] = time.monotonic() + _PIPED_SECONDS
            self.say(text)

    def _time_left(self) -> str:
        running = list(self._running.values())
        under_way = sum(trial.share(trial.epochs_done) for trial in running)
        done = self._work_ended + under_way - sum(trial.share(trial.resumed_at) for trial in running)
        if not (done and self._training_since):
            return "starting"
        seconds = (
            (time.monotonic() - self._training_since) / done * max(self._left - self._quick - under_way, 0)
        )
        return f"about {timedelta(seconds=round(seconds))} left"

    def _view(self) -> Group:
        bars = Table.grid(padding=(0, 2))
        if step := self._step:
            bars.add_row(Text(step[0]), ProgressBar(step[2], step[1], width=24), f"{step[1]:,}/{step[2]:,}")
        for trial in list(self._running.values())[:_MOST_BARS]:
            epochs = trial.settings.train.epochs
            bars.add_row(
                Text(trial.label, no_wrap=True),
                ProgressBar(1, trial.share(trial.epochs_done), width=24),
                "starting" if trial.epochs_done is None else f"{int(trial.epochs_done)}/{epochs}",
                Text(trial.score, no_wrap=True),
            )
        summary = f"{self._ended} of {self._ended + self._left} trials; {self._time_left()}"
        return Group(bars, *([Text(summary, style="bold")] if self._left else []))


def watching(quiet: bool) -> AbstractContextManager[Watcher]:
    return nullcontext(Watcher()) if quiet else Terminal()
