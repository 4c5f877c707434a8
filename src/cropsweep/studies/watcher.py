"""What a run tells whoever is watching it. This one says nothing."""

from cropsweep.records import Epoch, TrialResult, TrialSettings


class Watcher:
    def say(self, text: str) -> None:
        """A fact about the run."""

    def warn(self, text: str) -> None:
        """Something that the user should act on."""

    def progress(self, what: str, done: int, total: int) -> None:
        """A step through the images, before training."""

    def trials_left(self, count: int, quick: int) -> None:
        """How many trials have yet to finish, running ones included. `quick` of them are graders."""

    def trial_started(self, label: str, settings: TrialSettings) -> None:
        """The trial was handed to a worker."""

    def trial_step(self, name: str, epochs_done: float) -> None:
        """Sent a few times a second."""

    def trial_epoch(self, name: str, epoch: Epoch) -> None:
        """The epoch is saved."""

    def trial_ended(self, name: str, result: TrialResult) -> None:
        """The result is saved."""
