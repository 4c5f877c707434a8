"""Counts and lists, as sentences give them."""

from collections.abc import Iterable


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def listed(items: Iterable[str], most: int | None = 5) -> str:
    """'a', 'a and b', 'a, b and c', or the first few 'and 7 more'. Never 'and 1 more'."""
    words = list(items)
    if most is not None and len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(names: Iterable[str], most: int = 5) -> str:
    return listed((f"'{name}'" for name in names), most)


def class_noun(task: str) -> tuple[str, str]:
    """What an audit's classes are, in the singular and the plural."""
    return ("range of values", "ranges of values") if task == "regress" else ("class", "classes")
