"""`taskyard audit export` and `taskyard audit verify`."""

import argparse
import io
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from taskyard.config.settings import load_settings
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.messages import encode
from taskyard.journal.facts import EVENT_TYPES
from taskyard_auditor import times
from taskyard_auditor.chain.erasures import ERASURE, RETENTION
from taskyard_auditor.chain.records import UNREADABLE
from taskyard_auditor.chain.seals import BrokenError
from taskyard_auditor.chain.verifier import Verified, verify_lines
from taskyard_auditor.commands import sources
from taskyard_auditor.commands.spreadsheet import COLUMNS, write_csv
from taskyard_auditor.query.messages import Query
from taskyard_auditor.storage import database
from taskyard_auditor.storage.folder import AuditFolder, parse_public_key
from taskyard_auditor.storage.verify import verify_database

_TYPES = [name.removeprefix("taskyard.") for name in (*EVENT_TYPES.values(), UNREADABLE, ERASURE, RETENTION)]
_SOURCES = """The audit is read from the database under --data, which needs no running mesh.
Otherwise it is read from the mesh at NATS_URL, as an operator, or if that is not
set, from under TASKYARD_DATA. With TASKYARD_AUDIT_DATABASE, the folder gives only
the head and the public key. The exit code is 1 for a usage error, and 2 for any
other failure."""
_EXPORT = f"""Who let a tool run, with what input, under which policy:
  taskyard audit export --tool refund --type grant,dispatch
Who sent which signal (the wait_ended with its signal_id names the step):
  taskyard audit export --type signal

--tool keeps grant, deny, dispatch, observe, revise, execution and suspend, and
approval_required by its first approval. A loop's item is a step such as
refunds[3], and its undo is refunds[3].undo. A time with no zone is UTC.

Events come in the order in which they were sealed, and `seq` gives a task's own
order. If a task's id was used again, the part of `id` before the dash tells the
runs apart. If an erasure or the retention overtakes an export, start it again.

CSV is in UTF-8, with these columns:
  {",".join(COLUMNS)}
An apostrophe goes before whatever a spreadsheet could take for a formula, and a
cell over 32,000 characters is cut short and says so. Only JSON Lines with no
filter can be verified.

{_SOURCES}"""
_VERIFY = f"""It prints the number of events, the newest seal and the key's fingerprint, or
else the first place that is wrong. With --json, a failure has `verified`,
`position` and `error`. In a database, it also checks the columns that filters
use. Without --key, the key comes from the same place as the events.

{_SOURCES}"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TaskyardError("invalid_input", f"{message}. See `{self.prog} --help`.")


def main(argv: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The hashes are of UTF-8 bytes, whatever the terminal's own encoding.
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    status = 0
    try:
        arguments = _parser().parse_args(argv)
        if arguments.action == "export":
            _export(arguments)
        else:
            verified, report = _verify(arguments)
            status = 0 if verified else 2
            print(report)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has what it wanted. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TaskyardError, OSError) as error:
        print(f"taskyard audit: {error}", file=sys.stderr)
        return 1 if isinstance(error, TaskyardError) and error.code == "invalid_input" else 2
    except KeyboardInterrupt:
        return 2
    return status


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="taskyard audit", description="Read or verify the record of every event.")
    actions = parser.add_subparsers(dest="action", required=True, metavar="export|verify")
    export = actions.add_parser("export", help="print events, one a line", epilog=_EXPORT)
    verify = actions.add_parser("verify", help="check that nothing was changed, removed or reordered", epilog=_VERIFY)
    for action in (export, verify):
        action.formatter_class = argparse.RawDescriptionHelpFormatter
        action.add_argument(
            "--data", type=Path, metavar="DIR", help="read the database there, and not through the mesh at NATS_URL"
        )
        action.add_argument("--json", action="store_true", help="print JSON")
    export.add_argument("--format", choices=("jsonl", "csv"), default="jsonl", help="JSON Lines by default")
    export.add_argument("--caller", type=_text, metavar="NAME", help="only this caller's tasks")
    export.add_argument("--task", type=_text, metavar="ID", help="only this task")
    export.add_argument("--tool", type=_text, metavar="NAME", help="only events that name this tool")
    export.add_argument("--type", type=_text, action="append", default=[], help="only these, such as grant,dispatch")
    export.add_argument("--since", metavar="TIME", help="at or after a date, an RFC 3339 time, or an age such as 2h")
    export.add_argument("--until", metavar="TIME", help="before this time")
    verify.add_argument("file", nargs="?", metavar="FILE", help="an export to verify, or - for standard input")
    verify.add_argument("--key", type=Path, metavar="FILE", help="the auditor's public key, keys/audit.pub")
    return parser


def _text(argument: str) -> str:
    """An argument with `?` for any bytes that are not UTF-8, which would break the query."""
    return argument.encode(errors="replace").decode()


def _source(data: Path | None) -> AuditFolder | str:
    """Where to read the audit: a folder, or the URL of a mesh."""
    settings = load_settings()
    if data is None and "nats_url" in settings.model_fields_set:
        return settings.nats_url
    return AuditFolder.of(settings, data)


def _export(arguments: argparse.Namespace) -> None:
    if arguments.json and arguments.format == "csv":
        raise TaskyardError("invalid_input", "--json and --format csv ask for different things. Give one.")
    query = _query(arguments)
    source = _source(arguments.data)
    with sources.from_database(source) if isinstance(source, AuditFolder) else sources.from_mesh(source) as fetch:
        lines = sources.lines_of(fetch(query), fetch, query)
        if arguments.format == "csv":
            write_csv(lines, sys.stdout)
            return
        sys.stdout.writelines(f"{line}\n" for line in lines)
    if query.filtered:
        sys.stdout.flush()
        print("This export is filtered, so it cannot be verified. One with no filter can.", file=sys.stderr)


def _query(arguments: argparse.Namespace) -> Query:
    def fixed(name: str, text: str | None) -> str | None:
        """The time in RFC 3339, since an age such as 2h would move between pages."""
        return None if text is None else times.rfc3339(times.parse_time(name, text))

    types = [name.strip() for names in arguments.type for name in names.split(",")]
    for name in types:
        # Not an error, since the audit also keeps the types of later releases.
        if (short := name.removeprefix("taskyard.")) not in _TYPES:
            print(f"{name!r} is not a type that this release knows.{did_you_mean(short, _TYPES)}", file=sys.stderr)
    return Query(
        caller=arguments.caller,
        task_id=arguments.task,
        tool=arguments.tool,
        types=types,
        since=fixed("--since", arguments.since),
        until=fixed("--until", arguments.until),
    )


def _verify(arguments: argparse.Namespace) -> tuple[bool, str]:
    """Whether the audit is sound, and what to print."""
    report: dict[str, Any]
    try:
        verified, key_source = _verify_source(arguments)
    except (TaskyardError, OSError) as error:
        failure = error.error if isinstance(error, TaskyardError) else TaskyardError("not_found", str(error)).error
        if failure.code == "invalid_input":
            raise
        position = error.position if isinstance(error, BrokenError) else None
        report = {"verified": False, "position": position, "error": failure}
        text = f"Not verified. {failure.message}"
    else:
        if verified is None:
            report = {"verified": True, "events": 0, "blocks": 0}
            text = "Verified: the audit has no events yet."
        else:
            head, events, blocks = verified.head, verified.events, verified.blocks
            sealed_at = times.rfc3339(head.sealed_at)
            report = {"verified": True, "events": events, "blocks": blocks, "sealed_at": sealed_at}
            report |= {"hash": head.hash, "key": head.key}
            text = f"Verified {events:,} events in {blocks:,} blocks, the last sealed at {sealed_at}."
            if verified.erased:
                report["erased"] = verified.erased
                text += f"\n{verified.erased:,} of them are erased, each under a signed record."
            if cut := verified.cut:
                report["cut"] = cut.position
                text += f"\nThe retention has removed the {cut.position:,} before them, under a signed record."
            text += f"\nHash {head.hash}\nKey  {head.key}, from {key_source}"
    return report["verified"], encode(report).decode() if arguments.json else text


def _verify_source(arguments: argparse.Namespace) -> tuple[Verified | None, object]:
    """What was verified, if there are events, and where the key came from."""
    if arguments.file is not None:
        path = arguments.key or AuditFolder(arguments.data or load_settings().data).public_key
        if arguments.key is None and not path.is_file():
            raise TaskyardError("invalid_input", "Give the auditor's public key, keys/audit.pub, with --key.")
        return verify_lines(sources.lines_in(arguments.file), _read_key(path)), path
    source = _source(arguments.data)
    if isinstance(source, AuditFolder):
        path = arguments.key or source.public_key
        with database.reading(source) as engine:
            verified = verify_database(engine, source, _read_key(path))
        return verified if verified.head.block else None, path
    pinned = arguments.key and _read_key(arguments.key)
    query = Query(check=True)
    with sources.from_mesh(source) as fetch:
        first = fetch(query)
        if not first.lines and first.cursor is None:
            return None, None
        key = pinned or parse_public_key((first.public_key or "").encode(), "The auditor's key")
        verified = verify_lines(sources.lines_of(first, fetch, query), key)
    return verified, arguments.key or "the auditor itself. Give --key to hold it to a key that you know."


def _read_key(path: Path) -> Ed25519PublicKey:
    return parse_public_key(path.read_bytes(), path)
