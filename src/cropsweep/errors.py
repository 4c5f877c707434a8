"""The errors that users can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file or setting, the cause and the remedy."""


class Unavailable(Exception):
    """The store stopped answering for too long. Nothing is wrong with the job, so a later try may succeed."""


class ClaimLost(Exception):
    """This run no longer holds its OUT, and must write nothing more to it."""


def suggest(given: str, allowed: Iterable[str], most: int = 20) -> str:
    """A sentence offering the closest allowed value, or else listing the allowed values."""
    choices = list(allowed)
    if close := get_close_matches(given, choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices[:most])}{', ...' if len(choices) > most else ''}."
