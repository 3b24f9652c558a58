"""`taskyard erase`: removes finished tasks' content, after showing which."""

from taskyard import Erasure, SyncClient, TaskyardError
from taskyard.contract.messages.erasure import NamedTask
from taskyard_cli.client.finding.bulk import is_confirmed
from taskyard_cli.client.questions import can_ask
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.commands.filters import add_labels
from taskyard_cli.display.output import print_json_or_text, say
from taskyard_cli.display.text import counted, one_line, plain
from taskyard_cli.exits import FAILURE, SUCCESS

_MOST_SHOWN = 50
_WHY = {
    "asked": "",
    "subtask": "a sub-task",
    "retry": "a retry, which has copies",
    "parent": "its parent, which has the sub-task's input and Result",
    "retried": "the task that it retried",
    "thread": "another task of its thread",
    "unfinished": "it has not ended, or a retry or a parent of it has not",
    "late": "it was rejected after the search began. Run this again",
    "other_caller": "another caller's. Give --owner '*'",
}
_HELP = """\
With no terminal, it needs --yes. It exits with 0 only when all is erased. An id is refused while its task, a retry of
it or its parent has not ended. Labels name such tasks, queued ones too: cancel those or wait, and run it again.

`taskyard audit export --type audit.erasure` shows who erased what."""


def main(argv: list[str]) -> int:
    parser = Parser("erase")
    parser.epilog = _HELP
    parser.add_argument("task_id", metavar="ID", nargs="?", help="the finished task's id")
    add_labels(parser, "erase every finished task that has this label. Repeat it for several")
    parser.add_argument("--owner", metavar="NAME", help="for operators: the tasks' caller, or with --label, * for all")
    parser.add_argument("--dry-run", action="store_true", help="show what would be erased, and stop")
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    options = parser.parse_args(argv)
    if (options.task_id is None) == (not options.labels):
        parser.error("give either a task's ID, or --label NAME=VALUE")
    which = {"task_id": options.task_id, "labels": options.labels, "owner": options.owner}
    with SyncClient(caller=options.caller) as client:
        before = None
        if options.dry_run or not options.yes:
            planned = client.erase(**which, dry_run=True)
            if options.dry_run or not (planned.count or planned.reason):
                print_json_or_text(options.json, planned, _described(planned))
                return FAILURE if _misses_some(planned, options.owner) and not options.dry_run else SUCCESS
            if not _ask(planned):
                say("Nothing was erased.")
                return FAILURE
            before = planned.before
        erasure = client.erase(**which, before=before)
    print_json_or_text(options.json, erasure, _described(erasure))
    return SUCCESS if erasure.status == "erased" and not _misses_some(erasure, options.owner) else FAILURE


def _misses_some(erasure: Erasure, owner: str | None) -> bool:
    """Whether it leaves a task that matches. Only an operator who has named an owner means to leave others' tasks."""
    missed = ("unfinished", "late") if owner else ("unfinished", "late", "other_caller")
    return any(task.why in missed for task in erasure.left)


def _ask(planned: Erasure) -> bool:
    say(_described(planned))
    if not can_ask():
        raise TaskyardError("invalid_input", "Nothing was erased, since there is no terminal to ask on. Give --yes.")
    return is_confirmed(f"Erase {counted(planned.count, 'task')} for good?")


def _described(erasure: Erasure) -> str:
    tasks = counted(erasure.count, "task")
    if erasure.status == "pending":
        lines = [f"Not erased yet. {erasure.reason}", "The request is stored, and the mesh goes on with it."]
        lines.append("Run this again to see whether it is complete.")
    elif not (erasure.count or erasure.reason):
        lines = ["There is no finished task to erase."]
    else:
        lines = [f"It would erase {tasks}:" if erasure.status == "planned" else f"Erased {tasks}:"]
        lines += _rows(erasure.tasks, erasure.count) + ([erasure.reason] if erasure.reason else [])
    if erasure.left:
        lines += ["Not erased, and may hold some of the same:", *_rows(erasure.left, len(erasure.left))]
    return plain("\n".join(lines))


def _rows(tasks: list[NamedTask], count: int) -> list[str]:
    rows = [
        f"  {one_line(task.task_id)} of {task.caller}" + (f": {why}" if (why := _WHY.get(task.why, task.why)) else "")
        for task in tasks[:_MOST_SHOWN]
    ]
    return rows + ([f"  and {count - len(rows):,} more"] if count > len(rows) else [])
