"""results.csv: a row per final trial."""

from typing import Any

from cropsweep.runs import Run

COLUMNS = ("variant", "seed", "fold", "trial", "status", "params", "train_seconds")


def result_rows(run: Run) -> list[dict[str, Any]]:
    """Every row has the same keys: COLUMNS, then the test metrics. What is not known yet is None."""
    with run.reading():
        manifest = run.manifest()
        results = {name: run.trial(name).result() for name in {planned.trial for planned in manifest.trials}}
    rows = []
    for planned in manifest.trials:
        row = planned.model_dump() | {"fold": planned.fold + 1, "status": "pending"}
        if (result := results[planned.trial]) and result.status == "done":
            row |= {
                "status": "done",
                "params": result.cost.params if result.cost else None,
                "train_seconds": round(result.train_seconds, 2),
                **result.test,
            }
        elif result:
            row["status"] = "failed"
        rows.append(row)
    columns = dict.fromkeys([*COLUMNS, *(key for row in rows for key in row), manifest.metric])
    return [{column: row.get(column) for column in columns} for row in rows]


def write_results(run: Run) -> None:
    rows = result_rows(run)
    run.write_csv("results.csv", list(rows[0] if rows else COLUMNS), [list(row.values()) for row in rows])
