"""Imports point down the table in docs/architecture.md."""

import ast
import re
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/cropsweep"
ROWS = [
    [name.removesuffix(".py").rstrip("/") for name in re.findall("`(.*?)`", line.split("|")[1])]
    for line in (ROOT / "docs/architecture.md").read_text().partition("## A study")[0].splitlines()
    if line.startswith("| `")
]


def layer(part):
    (row,) = [number for number, names in enumerate(ROWS) if any(fnmatch(part, name) for name in names)]
    return row


def imports():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if not part.startswith("__") else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, part, (prefix + alias.name).split(".")) for alias in node.names)


def test_no_module_imports_one_above_it():
    upward = {
        (str(path.relative_to(PACKAGE)), name[1])
        for path, part, name in imports()
        if name[0] == "cropsweep" and len(name) > 1 and layer(name[1]) < layer(part)
    }
    assert upward == set()


def test_only_the_cluster_package_imports_ray():
    assert {part for _, part, name in imports() if name[0] == "ray"} == {"cluster"}
