"""The base, its comparisons and its ablations."""

import json
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from cropsweep.errors import InputError
from cropsweep.job import Job
from cropsweep.job_file import validate, with_model_paths
from cropsweep.overrides import Tree, merged, overlap, touched_keys
from cropsweep.records import Variant

BASE = "base"
_MAY_VARY = ("model", "train", "grader", "data.leaks")


def list_variants(job: Job) -> list[Variant]:
    variants = [Variant(name=BASE, kind="base", overrides={})]
    for name, overrides in job.compare.items():
        check_may_vary(touched_keys(overrides), f"compare.{name}")
        variants.append(Variant(name=name, kind="compare", overrides=overrides))
    for key, values in job.ablate.items():
        check_may_vary([key], "ablate")
        variants += [Variant(name=f"{key}={_text(v)}", kind="ablate", overrides={key: v}) for v in values]
    names = [variant.name for variant in variants]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two variants are called '{repeated}'. Rename or remove one.")
    return variants


def check_may_vary(keys: list[str], where: str) -> None:
    for key in keys:
        if not any(overlap(key, allowed) and len(key) >= len(allowed) for allowed in _MAY_VARY):
            raise InputError(
                f"{where}: '{key}' cannot vary within a job, because all variants share one test set. "
                "Only model, train.*, grader.* and data.leaks can."
            )


def variant_job(tree: Tree, variant: Variant, searched: Mapping[str, Any]) -> Job:
    """The job as one variant sees it. An ablation changes the base's winner; other variants are searched."""
    layers = [variant.overrides, searched]
    for layer in reversed(layers) if variant.kind == "ablate" else layers:
        tree = merged(tree, layer)
    return validate(tree, f"Variant '{variant.name}'" + (f" with {dict(searched)}" if searched else ""))


def _text(value: Any) -> str:
    value = with_model_paths(value, lambda path: PureWindowsPath(path).name)  # which knows both slashes
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
