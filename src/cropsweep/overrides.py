"""Laying one set of job settings over another: maps merge, lists replace, null restores the default."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from cropsweep.errors import InputError
from cropsweep.job import AUGMENT_OFF, Augment

Tree = dict[str, Any]

# Maps whose own keys are dotted job keys, so a path stops splitting there.
_KEYED_BY_SETTING = (["ablate"], ["search", "space"])
_RANGE_KINDS = {"log", "uniform", "int"}


def merged(base: Tree, overrides: Mapping[str, Any]) -> Tree:
    """A copy of `base` with `overrides`, whose keys may be dotted or nested, laid over it."""
    tree = deepcopy(base)
    # Choosing a model replaces its section, so it has to come before edits to that section.
    for key in sorted(overrides, key=lambda key: key != "model"):
        for path, value in _leaves(str(key).split("."), overrides[key]):
            _assign(tree, path, deepcopy(value))
    return tree


def touched_keys(overrides: Mapping[str, Any]) -> list[str]:
    return [".".join(path) for key, value in overrides.items() for path, _ in _leaves(key.split("."), value)]


def overlap(first: str, second: str) -> bool:
    """Whether two dotted keys are one setting, or one contains the other."""
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")


def value_at(tree: Any, key: str) -> Any:
    for step in key.split("."):
        tree = tree[int(step)] if isinstance(tree, list) else (tree or {}).get(step)
    return tree


def _leaves(path: list[str], value: Any) -> Iterator[tuple[list[str], Any]]:
    if path[0] == "compare" and len(path) == 1 and isinstance(value, Mapping):
        # A variant's name may hold dots, and may have no overrides at all.
        for name, entry in value.items():
            yield from _leaves(["compare", str(name)], entry)
    elif isinstance(value, Mapping) and (value or len(path) == 1) and not _is_one_value(path, value):
        for key in value:
            yield from _leaves([*path, *str(key).split(".")], value[key])
    else:
        yield path, value


def _is_one_value(path: list[str], value: Mapping[str, Any]) -> bool:
    """Whether a map replaces what is there, because merging it would mix two unrelated choices."""
    in_job = path[2:] if path[0] == "compare" else path
    return (
        in_job == ["data", "split"]
        or (in_job == ["model"] and "name" in value)
        or (path[:2] == ["search", "space"] and len(path) > 2 and bool(_RANGE_KINDS & set(value)))
    )


def _assign(tree: Tree, path: list[str], value: Any) -> None:
    for prefix in _KEYED_BY_SETTING:
        if path[: len(prefix)] == prefix and len(path) > len(prefix):
            path = [*prefix, ".".join(path[len(prefix) :])]
    inside_variant = path[0] == "compare" and len(path) > 2
    if inside_variant:
        path = [*path[:2], ".".join(path[2:])]
    if path == ["model"] and isinstance(value, str):
        value = {"name": value}
    if path == ["grader"] and isinstance(value, str):  # all graders share their features' settings
        path = ["grader", "name"]

    node: Any = tree
    for depth, step in enumerate(path):
        slot = _slot(node, step, path, depth)
        if depth < len(path) - 1:
            if path[: depth + 1] == ["train", "augment"] and node.get(slot) in AUGMENT_OFF:
                node[slot] = dict.fromkeys(Augment.model_fields, 0)  # editing one turns no other back on
            elif isinstance(node, dict) and not isinstance(node.get(slot), dict | list):
                node[slot] = {}
            node = node[slot]
        elif value is None and isinstance(node, dict) and not inside_variant:
            if path[0] in {"compare", "ablate"} and len(path) == 2 and slot not in node:
                raise InputError(f"{'.'.join(path)} is empty. Say what it changes, or remove it.")
            node.pop(slot, None)
        else:
            node[slot] = value


def _slot(node: Any, step: str, path: list[str], depth: int) -> Any:
    if isinstance(node, dict):
        return step
    if isinstance(node, list) and step.isdecimal() and int(step) < len(node):
        return int(step)
    holder = ".".join(path[:depth])
    raise InputError(f"{'.'.join(path)}: {holder} has no entry '{step}'. A list's entries count from 0.")
