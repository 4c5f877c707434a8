"""Running a job on a Ray cluster, from another machine."""

import json
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cropsweep.claims import check_out, is_claimed
from cropsweep.cluster import submit_check, submit_files
from cropsweep.cluster.submit_server import JobServer
from cropsweep.errors import InputError
from cropsweep.job import Job
from cropsweep.job_file import JobOverrides, JobSource, LoadedJob, load_job
from cropsweep.models import own
from cropsweep.overrides import merged
from cropsweep.runs import Run
from cropsweep.storage import Location, shared_folder
from cropsweep.studies.variants import list_variants, variant_job
from cropsweep.studies.watcher import Watcher
from cropsweep.terminal import watching

_CHECK_SECONDS = 180


@dataclass(frozen=True)
class Submission:
    job_id: str  # as in `ray job list`
    out: str
    exit_status: int | None  # 0 done, 1 a trial failed or the job was cut short, 2 bad input; None detached


def submit(
    job: JobSource,
    overrides: JobOverrides = (),
    *,
    out: str | os.PathLike[str],
    address: str | None = None,
    detach: bool = False,
    quiet: bool = False,
) -> Submission:
    """Check a job, upload its data, and run it on the Ray cluster whose job server is at `address`.

    What the checks find raises InputError. What happens on the cluster is in `exit_status`.

    >>> cropsweep.submit("job.yaml", address="http://127.0.0.1:8265", out="s3://lab/runs/a").exit_status
    """
    loaded = load_job(job, overrides)
    variants = [variant_job(loaded.tree, variant, {}) for variant in list_variants(loaded.job)]
    run, source = Run(out), Location.of(loaded.job.data.source)
    if not run.location.is_remote:
        raise InputError(
            f"{run.location} is a folder on this machine, which the cluster's nodes cannot reach. "
            "Give --out s3://BUCKET/runs/NAME."
        )
    check_out(run, source)
    submit_check.check_source(source)

    with tempfile.TemporaryDirectory() as scratch, watching(quiet) as watcher:
        folder = Path(scratch)
        submit_files.add_code(folder)
        tree = submit_files.add_models(folder, loaded.tree)
        server = JobServer(address)
        allotment = _check_cluster(server, loaded.job, run, folder)
        watcher.say(f"The cluster at {server.address} can run trials {allotment}.")
        _check_models(variants)
        if not source.is_remote:
            tree = merged(tree, {"data.source": str(_upload(loaded, run, watcher))})
        if is_claimed(run):
            watcher.warn(f"Another run holds {run.location}. Unless it has died, this job will be refused.")
        submit_files.add_job(folder, tree)

        name = re.sub(r"[^A-Za-z0-9]+", "-", f"cropsweep-{run.location.name}")[:48].rstrip("-")
        command = ["-m", "cropsweep", "run", submit_files.JOB_FILE, "--out", str(run.location)]
        job_id = server.start(name, command, folder)
        try:
            watcher.say(f"Submitted {job_id}.{server.how_to_reach(job_id) if detach else ''}")
            status = None if detach else server.follow(job_id, watcher.say)
        except KeyboardInterrupt:
            watcher.say(f"The job goes on running on the cluster.{server.how_to_reach(job_id)}")
            raise
    return Submission(job_id, str(run.location), status)


def _check_cluster(server: JobServer, job: Job, run: Run, folder: Path) -> str:
    """Only the head knows how far the cluster can grow, and what the nodes' credentials allow."""
    remote = [job.data.source] if Location.of(job.data.source).is_remote else []
    arguments = ["-m", submit_check.__name__, job.resources.model_dump_json(), str(run.location), *remote]
    log = server.output_of(server.start("cropsweep-check", arguments, folder), _CHECK_SECONDS)
    if not (found := re.search(f"^{submit_check.ANSWER}(.*)", log, re.MULTILINE)):
        cause = log.strip().rpartition("\n")[2]
        raise InputError(
            f"The cluster at {server.address} cannot run cropsweep: {cause}. On its nodes, `python` must "
            "have cropsweep's dependencies, as in infra/Dockerfile."
        )
    is_ready, text = json.loads(found[1])
    if not is_ready:
        raise InputError(f"On the cluster at {server.address}: {text}")
    return text


def _check_models(variants: list[Job]) -> None:
    from cropsweep.models import registry

    for variant in variants:
        if "name" in variant.model.model_fields_set:
            registry.describe(own.pinned(variant.model))


def _upload(loaded: LoadedJob, run: Run, watcher: Watcher) -> Location:
    from cropsweep.datasets.uploads import upload
    from cropsweep.studies.task_checks import named_task, read_and_check

    table, *_ = read_and_check(loaded, "cpu")
    data, task = loaded.job.data, named_task(loaded.job)
    done = upload(table, data, task, shared_folder(run.location) / "data", watcher.progress)
    watcher.say(
        f"Uploaded {done.sent_files:,} of {done.files:,} files ({done.sent_bytes / 1e6:,.1f} MB)"
        + ("." if done.sent_files == done.files else "; the others were in the bucket.")
    )
    return done.source
