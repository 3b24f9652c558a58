"""Runs a batch on a mesh that outlasts the command, so that running it again resumes it."""

import argparse
import asyncio
import contextlib
import math
import shlex
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from taskyard import TaskyardError
from taskyard.bus.login import is_agent
from taskyard.client.admin import AdminClient
from taskyard.config.files import read_lines
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard_cli import plugins
from taskyard_cli.batch.jobs import Job, jobs_of
from taskyard_cli.batch.pipeline import Pipeline
from taskyard_cli.batch.report import Report
from taskyard_cli.batch.rows import Row, rows_of
from taskyard_cli.batch.waits import WaitNotices
from taskyard_cli.client.mesh_status import mesh_status
from taskyard_cli.display.output import say
from taskyard_cli.display.text import one_line
from taskyard_cli.display.waits import Address
from taskyard_cli.exits import FAILURE, INTERRUPTED, SUCCESS
from taskyard_cli.interrupts import stop_requests
from taskyard_cli.local.data_folder import make_private
from taskyard_cli.local.mesh import Layout, local_mesh, names_a_mesh

_GRACE_SECONDS = 10


def run_batch(name: str, path: str, flags: dict[str, Any], options: argparse.Namespace, settings: Settings) -> int:
    if not (name.strip() and name.isprintable() and len(name) <= 64 and len(subjects.encode_id(name)) <= 255):
        raise TaskyardError("invalid_input", f"{name[:100]!r} cannot name a batch. Use a short name, up to 64 letters.")
    label = "Standard input" if path == "-" else path
    with _copy_of(path) as file:
        # A first pass counts, and refuses a file of the wrong kind before any of it runs.
        guessed: deque[int] = deque(maxlen=1)
        total = sum(1 for _ in rows_of(read_lines(file, label, guessed.append), label, _say_skipped))
        if guessed:
            say(
                f"Lines that are not UTF-8, such as line {guessed[0]}, are taken for Windows-1252. "
                "If letters look wrong, save the file as UTF-8."
            )
        if not total:
            raise TaskyardError("invalid_task", f"{label} holds no task. Write one on each line.")
        report = Report(name, total)
        jobs = jobs_of(rows_of(read_lines(file, label), label), name, flags, options.labels)
        with contextlib.suppress(KeyboardInterrupt), _lasting_mesh(name, settings) as url:
            asyncio.run(_run(url, jobs, report, options, settings))
    say(report.summary())
    if report.statuses.total() < total:
        say("Stopped, and nothing was cancelled. To resume, run the same command again.")
        return INTERRUPTED
    if report.unfinished and names_a_mesh(settings):
        say("Those that have not ended stay on the mesh. For their final Results, run the same command again.")
    elif report.unfinished:
        serve = shlex.join(
            ["taskyard", "up", *(["--demo"] if settings.demo else []), f"--data={_folder(name, settings)}"]
        )
        say(f"Those that wait are kept. To answer or decide them, start their mesh again: {serve}")
    return FAILURE if report.failed or (report.unfinished and options.patience) else SUCCESS


def _say_skipped(row: Row) -> None:
    say(f"Line {row.number} is skipped as a comment or a heading: {one_line(row.text, 60)}")


@contextlib.contextmanager
def _copy_of(path: str) -> Iterator[IO[bytes]]:
    """A temporary copy of the input, since a pipe can be read only once, and a file may be edited during the run."""
    with tempfile.TemporaryFile() as copy:
        try:
            with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
                shutil.copyfileobj(file, copy)
        except OSError as error:
            raise TaskyardError("invalid_task", f"Cannot read {path[:300]}: {error.strerror}.") from None
        yield copy


def _folder(name: str, settings: Settings) -> Path:
    # A folder for each batch lets it run beside `up` and other batches. Sample data never answers a live run.
    return settings.data / ("demo-batches" if settings.demo else "batches") / subjects.encode_id(name)


@contextlib.contextmanager
def _lasting_mesh(name: str, settings: Settings) -> Iterator[str]:
    """The URL of the mesh at NATS_URL, or of a local one whose data is kept for the batch's next run."""
    if names_a_mesh(settings):
        yield settings.nats_url
        return
    data = _folder(name, settings)
    names = plugins.wanted_services()
    # Agents have a process of their own, so that the planner outlasts their drain.
    processes = [[name for name in names if is_agent(name) == agents] for agents in (False, True)]
    layout = Layout(processes=processes, data=data, drain_seconds=settings.drain_seconds + 10)
    make_private(settings.data)
    make_private(data.parent)

    def log(line: str) -> None:
        if settings.log_level == "debug" or " ERROR " in line:
            say(line)

    with contextlib.ExitStack() as stack:
        try:
            url = stack.enter_context(local_mesh(layout, settings, log))
        except TaskyardError as error:
            if error.code != "conflict":
                raise
            message = f"{data} is in use: this batch is already running, or `taskyard up` has its folder."
            raise TaskyardError("conflict", message) from None
        say(f"This batch is kept in {data}.")
        yield url


async def _run(url: str, jobs: Iterable[Job], report: Report, options: argparse.Namespace, settings: Settings) -> None:
    async with AdminClient(url, caller=options.caller) as client:
        await mesh_status(client, require_demo=options.demo)
        address = Address(client.caller, None if names_a_mesh(settings) else url)
        patience = options.patience if names_a_mesh(settings) else math.inf  # Its own mesh stops with it.
        pipeline = Pipeline(client, report.add, WaitNotices(address, report.say, patience).add, patience=patience)
        with stop_requests() as requests, report:
            running = asyncio.create_task(pipeline.run(jobs))
            work: list[asyncio.Task[Any]] = [running, asyncio.create_task(requests.get())]
            try:
                await asyncio.wait(work, return_when=asyncio.FIRST_COMPLETED)
                if not running.done() and not names_a_mesh(settings):
                    # This mesh ends with the command, and a task's deadline passes while it is down.
                    pipeline.close()
                    say(f"Giving the tasks under way {_GRACE_SECONDS} s to end. Ctrl-C again does not wait.")
                    work[1] = asyncio.create_task(requests.get())
                    await asyncio.wait(work, timeout=_GRACE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if running.done():
                    running.result()
            finally:
                for task in work:
                    task.cancel()
                await asyncio.gather(*work, return_exceptions=True)
