"""TensorBoard on a run, with each trial under a readable name."""

from __future__ import annotations

import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cropsweep.errors import InputError, Unavailable
from cropsweep.runs import Run
from cropsweep.storage import FileEntry
from cropsweep.threads import in_parallel

REFRESH_SECONDS = 3


def serve_board(run: Run, port: int) -> None:
    """Serve on 127.0.0.1 until Ctrl-C. Port 0 takes any free port."""
    if not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give a --port from 1 to 65535, or 0 for any free one.")
    with tempfile.TemporaryDirectory(prefix="cropsweep-board-", ignore_cleanup_errors=True) as folder:
        mirror = EventMirror(run, Path(folder))
        mirror.refresh()
        server = _start_tensorboard(folder, port)
        try:
            print(f"TensorBoard is at {server.get_url()} (Ctrl-C stops it)", flush=True)
            while True:
                time.sleep(REFRESH_SECONDS)
                try:
                    mirror.refresh()
                except (InputError, Unavailable) as error:
                    # A dropped connection to S3 should not end a board that has been open for hours.
                    print(f"Not refreshed: {error}", file=sys.stderr)
        except KeyboardInterrupt:
            pass
        finally:
            server.shutdown()
            server.server_close()


class EventMirror:
    """Local copies of the event files. TensorBoard names runs by folder, and cannot read S3 alone."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run = run
        self._folder = folder
        self._copied: dict[str, FileEntry] = {}

    def refresh(self) -> None:
        names = dict(_run_names(self._run))
        listed = {entry.path: entry for entry in (self._run.location / "trials").files()}

        def copy(name: str) -> None:
            trial = names[name]
            events = self._run.trial(trial).events
            entry = listed.get(f"{trial}/{events.name}")
            if entry and entry != self._copied.get(name):
                _extend(self._folder / name, events.read_bytes())
                self._copied[name] = entry

        in_parallel(copy, names)


def _run_names(run: Run) -> Iterator[tuple[str, str]]:
    """Each run's name on the board, with its trial. Folds and search trials count from 1, as in `status`."""
    manifest = run.manifest()
    folders: dict[str, str] = {}
    for number, variant in enumerate(manifest.variants, 1):
        folder = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", variant.name)[:60].strip(". ")
        taken = {"", *(used.casefold() for used in folders.values())}
        folders[variant.name] = f"{folder}~{number}" if folder.casefold() in taken else folder

    def fold(number: int) -> str:
        return f"/fold-{number + 1}" if manifest.job.repeat.folds > 1 else ""

    for planned in manifest.trials:
        yield f"{folders[planned.variant]}/seed-{planned.seed}{fold(planned.fold)}", planned.trial
    for parent in manifest.parents:
        yield f"{folders[parent.variant]}/{parent.role}-seed-{parent.seed}{fold(parent.fold)}", parent.trial
    ledgers = in_parallel(run.ledger, [search.ledger for search in manifest.searches])
    for search, ledger in zip(manifest.searches, ledgers, strict=True):
        for suggestion in ledger.suggestions if ledger else []:
            name = f"search/{folders[search.variant]}{fold(search.fold)}/trial-{suggestion.number + 1:02}"
            yield name, suggestion.trial


def _extend(folder: Path, content: bytes) -> None:
    """TensorBoard reads each file onwards only, so a log that was begun anew goes in a further file."""
    folder.mkdir(parents=True, exist_ok=True)
    copies = sorted(folder.glob("events.out.tfevents.*"))
    if copies and content.startswith(known := copies[-1].read_bytes()):
        with copies[-1].open("ab") as stream:
            stream.write(content[len(known) :])
    else:
        (folder / f"events.out.tfevents.{len(copies):06}").write_bytes(content)


def _start_tensorboard(logdir: str, port: int) -> Any:
    from tensorboard import default, program

    servers = []

    def keep_server(app: object, flags: object) -> object:
        servers.append(program.WerkzeugServer(app, flags))
        return servers[0]

    board = program.TensorBoard(plugins=default.get_static_plugins(), server_class=keep_server)
    # The fast loader is a second process, which would listen on a port of its own.
    board.configure(
        logdir=logdir, host="127.0.0.1", port=port, load_fast="false", reload_interval=REFRESH_SECONDS
    )
    try:
        board.launch()
    except (program.TensorBoardServerException, OSError, SystemExit) as error:
        raise InputError(f"Port {port} is in use or not allowed. Choose another with --port.") from error
    return servers[0]
