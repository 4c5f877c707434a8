"""What `submit` has the cluster's head check before anything is uploaded. It imports little, to be quick."""

import json
import sys

from cropsweep.claims import check_out, check_writable
from cropsweep.cluster.attached import capacity_in_use
from cropsweep.cluster.capacity import allot
from cropsweep.errors import InputError, Unavailable
from cropsweep.job import Resources
from cropsweep.runs import Run
from cropsweep.storage import Location, shared_folder

ANSWER = "cropsweep-check: "  # marks the answer among Ray's own lines


def check_source(source: Location) -> None:
    """A local source is checked when it is read, which can suggest the name that was meant."""
    if source.is_remote and not source.exists():
        raise InputError(f"{source} does not exist. Check data.source.")


def _check(resources: str, out: str, source: str = ".") -> str:
    check_out(Run(out), Location.of(source))
    check_writable(shared_folder(Location.of(out)))  # for packs and weights, which lie beside OUT
    check_source(Location.of(source))
    with capacity_in_use() as capacity:
        return str(allot(Resources.model_validate_json(resources), capacity))


if __name__ == "__main__":
    try:
        answer = [True, _check(*sys.argv[1:])]
    except (InputError, Unavailable) as error:
        answer = [False, str(error)]
    print(f"\n{ANSWER}{json.dumps(answer)}")
