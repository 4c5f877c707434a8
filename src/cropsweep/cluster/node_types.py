"""A cluster's capacity, from its running nodes and its autoscaler's node types. Nothing here imports Ray."""

import ast
import re
from collections.abc import Iterable, Mapping
from mmap import mmap
from typing import Any

import yaml

from cropsweep.cluster.capacity import Capacity, Nodes

HEAD = "node:__internal_head__"  # a resource that only the head has

# Ray has no call that returns the node types. Each of its two autoscalers logs them when it starts:
# one as YAML that lasts until the next timestamp, the other as a Python dict on one line.
_AS_YAML, _AS_DICT = b"Using Autoscaling Config: ", b"StandardAutoscaler: {"
_NEXT_ENTRY = re.compile(rb"^\d{4}-\d\d-\d\d[ T]", re.MULTILINE)


def autoscaler_settings(log: bytes | mmap) -> dict[str, Any] | None:
    """Those last written to the head's monitor.log. They may hold secrets, so never show them."""
    as_yaml, as_dict = log.rfind(_AS_YAML, 0), log.rfind(_AS_DICT, 0)
    if as_yaml == as_dict:
        return None
    if as_dict > as_yaml:
        return dict(ast.literal_eval(log[as_dict + len(_AS_DICT) - 1 : log.find(b"\n", as_dict)].decode()))
    end = _NEXT_ENTRY.search(log, as_yaml)
    return dict(yaml.safe_load(log[as_yaml + len(_AS_YAML) : end.start() if end else len(log)]))


def cluster_capacity(running: Iterable[Mapping[str, float]], settings: dict[str, Any] | None) -> Capacity:
    """`running` holds each live node's resources. Which launchable nodes are up makes no difference."""
    launchable, most = [], 0
    if settings and settings["provider"]["type"] != "readonly":  # which only watches nodes started by hand
        launchable = [
            _nodes(kind.get("resources", {}), kind.get("max_workers", settings["max_workers"]))
            for name, kind in settings["available_node_types"].items()
            if name != settings["head_node_type"] or kind.get("max_workers")
        ]
        most = min(settings["max_workers"], sum(kind.count for kind in launchable))
    known = {Nodes(kind.cpus, kind.gpus) for kind in launchable if kind.count and most}
    standing = [_nodes(node) for node in running if HEAD in node or _nodes(node) not in known]
    return Capacity(tuple(standing), tuple(launchable), most, is_cluster=True)


def _nodes(resources: Mapping[str, float], count: int = 1) -> Nodes:
    return Nodes(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count)
