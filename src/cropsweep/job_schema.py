"""The JSON Schema of a job file, with which editors complete and check it."""

from typing import Any

from cropsweep.job import AUGMENT_OFF, OWN_MODEL, Job
from cropsweep.models.table import TABLE

_TEXT = {"type": "string"}


def job_schema() -> dict[str, Any]:
    """The job's own schema, widened by the shorthands that a file may use."""
    schema = _tidied(Job.model_json_schema())
    parts, keys = schema["$defs"], schema["properties"]
    name = {"anyOf": [{"enum": list(TABLE)}, {**_TEXT, "pattern": OWN_MODEL.pattern}, _TEXT]}
    options = {option for entry in TABLE.values() for option in entry.options}
    # Models share some options' names, but not their limits or defaults.
    parts["Model"]["properties"] |= {"name": name} | {option: {} for option in sorted(options)}
    del parts["Model"]["properties"]["sha256"]
    train = parts["Train"]["properties"]
    shorthands = [
        (keys, "data", _TEXT),
        (keys, "model", name),
        (keys, "grader", parts["Grader"]["properties"]["name"]),
        (train, "augment", {"enum": [True, "on", "yes", *AUGMENT_OFF]}),
        (train, "class_weights", {"type": "boolean"}),
    ]
    for holder, key, shorthand in shorthands:
        holder[key] = {"anyOf": [holder[key], shorthand]}
    keys["versions"] = {"type": "object"}
    for section in (schema, *parts.values()):
        section["patternProperties"] = {r"\.": {}}  # dotted keys
    # The command line may supply what a file leaves out.
    del schema["required"], parts["Data"]["required"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A cropsweep job", **schema}


def _tidied(rule: Any) -> Any:
    """With limits under their standard names, and without titles and whole-section defaults."""
    if isinstance(rule, list):
        return [_tidied(item) for item in rule]
    if not isinstance(rule, dict):
        return rule
    standard = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
    return {
        standard.get(key, key): _tidied(value)
        for key, value in rule.items()
        if key != "title" and not (key == "default" and isinstance(value, dict))
    }
