"""Reading a job from a file, a dataset or a dict, with errors that name the key and the remedy."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from cropsweep import job as schema
from cropsweep.errors import InputError, suggest
from cropsweep.job import OWN_MODEL, Job
from cropsweep.overrides import Tree, merged
from cropsweep.storage import Location

JobSource = str | os.PathLike[str] | Mapping[str, Any]
JobOverrides = Sequence[str] | Mapping[str, Any]

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 100_000  # aliases let a small file stand for any number of values

_SECTIONS: dict[str, type[schema.Section]] = {
    "data": schema.Data,
    "train": schema.Train,
    "augment": schema.Augment,
    "stages": schema.Stage,
    "canopy": schema.Canopy,
    "search": schema.Search,
    "repeat": schema.Repeat,
    "resources": schema.Resources,
    "grader": schema.Grader,
}


@dataclass(frozen=True)
class LoadedJob:
    job: Job
    tree: Tree  # only what the user said; variants and searched values are laid over this
    name: str  # of the file or dataset, without its extension


def load_job(source: JobSource, overrides: JobOverrides = ()) -> LoadedJob:
    """`overrides` are `key=value` texts, whose values are YAML, or a dict. Their paths start from here."""
    if isinstance(source, Mapping):
        tree, name, origin = _lay({}, source, None), "job", "The job"
    else:
        location = Location.of(source)
        name, origin = location.path.stem, str(source)
        tree = _read_job_or_dataset(location)
    for layer in [overrides] if isinstance(overrides, Mapping) else map(_parse_override, overrides):
        tree = _lay(tree, layer, None)
    return LoadedJob(validate(tree, origin), tree, name)


def validate(tree: Tree, origin: str) -> Job:
    try:
        return Job.model_validate(tree)
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error, tree)}") from None


def with_model_paths(tree: Any, change: Callable[[str], str]) -> Any:
    """A copy of any part of a job, with the path in each name such as `my_net.py:build` changed."""
    if isinstance(tree, Mapping):
        return {key: with_model_paths(value, change) for key, value in tree.items()}
    if isinstance(tree, list):
        return [with_model_paths(value, change) for value in tree]
    if isinstance(tree, str) and (match := OWN_MODEL.fullmatch(tree)):
        return f"{change(match[1])}:{match[2]}"
    return tree


def _read_job_or_dataset(location: Location) -> Tree:
    if location.path.suffix.lower() in {".yaml", ".yml"}:
        content = _read_yaml(location)
        if "source" in content:
            return _lay({}, {"data": content}, location.parent)
        if "names" not in content:  # with `names` it is a YOLO dataset's data.yaml
            content.pop("versions", None)  # so that OUT/job.yaml can be run as it is
            return _lay({}, content, location.parent)
    return {"data": {"source": str(location)}}


def _lay(tree: Tree, layer: Mapping[str, Any], folder: Location | None) -> Tree:
    """Merge a layer, reading its paths relative to the folder of the file that names them."""
    if isinstance(layer.get("data"), str | os.PathLike):
        dataset = Location.of(layer["data"], folder)
        if dataset.path.suffix.lower() not in {".yaml", ".yml"}:
            raise InputError(f"data: {dataset} is not a dataset file (.yaml). For images, set data.source.")
        content = _read_yaml(dataset)
        section = content["data"] if isinstance(content.get("data"), dict) else content
        tree = _lay(merged(tree, {"data": None}), {"data": section}, dataset.parent)
        layer = {key: value for key, value in layer.items() if key != "data"}
    tree = merged(tree, with_model_paths(layer, lambda path: str(Location.of(path, folder))))
    data = tree.get("data")
    if isinstance(data, dict) and isinstance(data.get("source"), str | int | os.PathLike) and data["source"]:
        data["source"] = str(Location.of(str(data["source"]), folder))
    return tree


class _Loader(yaml.SafeLoader):
    """YAML as people mean it: 1e-4 is a number; 01, no and 2024-05-01 are text; no key comes twice."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"^({_pattern})$"), None)


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{origin}{line}: {error.problem}. Write valid YAML: indent with spaces, and put text that holds "
            "braces, colons or backslashes in single quotes."
        ) from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise InputError(f"{origin} cannot be read as YAML. Save it as plain UTF-8 text.") from None
    pending = [content]
    for _ in range(MAX_VALUES):
        if not pending:
            return content
        value = pending.pop()
        pending.extend(
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
    raise InputError(f"{origin} holds more than {MAX_VALUES:,} values. Check its aliases.")


def _read_yaml(location: Location) -> Tree:
    if not location.is_file():
        raise InputError(f"{location} does not exist. Check the path.")
    text = location.read_bytes()
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"{location} is over 1 MiB, too large for a job file. Check the path.")
    content = _parse_yaml(text, str(location))
    if not isinstance(content, dict):
        raise InputError(f"{location} holds no settings. A job needs at least `data: {{source: FOLDER}}`.")
    return content


def _parse_override(text: str) -> Tree:
    key, equals, value = text.partition("=")
    if not (key and equals and value):
        raise InputError(f"'{text}' is not a setting. Write key=value, such as train.epochs=10.")
    # These are text whatever they look like: {id}.jpg is a template, not a broken YAML map.
    texts = ("source", "image", "label", "group", "thermal", "air_temperature", "annotations")
    if key in {f"data.{name}" for name in texts} and value[:1] not in "'\"" and value != "null":
        return {key: value}
    return {key: _parse_yaml(value, f"'{text}'")}


def _explain(error: ValidationError, tree: Tree) -> str:
    """One line per faulty key. Pydantic reports every branch of a union, so those are joined."""
    causes: dict[str, list[str]] = {}
    for detail in error.errors():
        path, value = _given_path(detail["loc"], tree)
        if detail["type"] == "extra_forbidden":
            cause = f"unknown key. {_suggest_key(path)}"
        elif detail["type"] == "missing" and isinstance(value, dict):
            path.append("data.source" if not path else str(detail["loc"][-1]))
            cause = "is required."
        else:
            message = detail["msg"].removeprefix("Value error, ").replace("Input should be", "give")
            cause = f"{re.sub(r' or instance of .*', '', message)} (got {value!r:.80})."
        causes.setdefault(".".join(path), []).append(cause)
    # Where a branch got inside the value, the branches that refused it whole say nothing useful.
    deepest = [key for key in causes if not any(other.startswith(f"{key}.") for other in causes)]
    return "\n".join(f"{key}: {' Or '.join(dict.fromkeys(causes[key]))}" for key in deepest)


def _given_path(location: tuple[int | str, ...], tree: Any) -> tuple[list[str], Any]:
    """Follow an error's location through what the user wrote, dropping the names of union branches."""
    path = []
    for step in location:
        in_list = isinstance(tree, list) and isinstance(step, int) and step < len(tree)
        if in_list or (isinstance(tree, dict) and step in tree):
            path.append(str(step))
            tree = tree[step]
    return path, tree


def _suggest_key(path: list[str]) -> str:
    *parents, key = path
    if parents[:2] == ["search", "space"]:
        return "Give a list of choices, or one of log, uniform and int."
    section = next((_SECTIONS[name] for name in reversed(parents) if name in _SECTIONS), Job)
    for name, other in _SECTIONS.items():
        if key in other.model_fields and name in Job.model_fields:
            return f"Did you mean '{name}.{key}'?"
    return suggest({"learning_rate": "lr"}.get(key, key), section.model_fields)
