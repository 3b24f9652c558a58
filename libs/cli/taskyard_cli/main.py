"""Finds the command that was asked for, and imports that one alone."""

import contextlib
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

from taskyard_cli import plugins
from taskyard_cli.display.text import plain
from taskyard_cli.exits import FAILURE, INTERRUPTED, SUCCESS, USAGE, exit_code_of_error

COMMANDS = {
    "run": "Run one task and print its answer, or run a batch of them.",
    "up": "Run NATS and every service on this machine.",
    "serve": "Run services or your own agents in this process.",
    "list": "Find tasks by label, words, id, capability, status, caller and time.",
    "list-tools": "List the tools in the catalog.",
    "template": "Register, save, list, run or remove a named plan with parameters.",
    "schedule": "Set, list, pause, resume, run or remove a task that runs at set times.",
    "validate": "Check tasks, agents, policies and other files without running them.",
    "status": "Show a task's Result so far, or the services and recent tasks.",
    "tail": "Follow events as they are stored.",
    "cancel": "Stop a task, or all that match filters.",
    "approve": "Allow or refuse a step that waits for an operator.",
    "signal": "Send a signal to a task, or answer its question.",
    "retry": "Run a finished task again, reusing its successful steps, or all that match filters.",
    "erase": "Remove finished tasks' content from the journal and the audit.",
    "replay": "Rebuild a task's Result, or try new code on open workflow runs. It calls nothing.",
    "pause": "Have the steps of an agent or a tool wait, or list what is paused.",
    "resume": "Let the steps of a paused agent or tool go on.",
    "dead-letters": "Show the messages that were given up on.",
    "init": "Write the keys, NATS configuration and credentials of a secure mesh.",
    "caller": "Add, remove or list the callers of a secure mesh.",
    "agent": "Add, remove or list the agents of a secure mesh, or forget one's tools.",
    "api-key": "Add, list or revoke the keys with which callers log in to the gateway.",
    "policy": "Explain what the policy would do with a caller and a tool.",
    "keys": "Replace the key that signs tokens.",
    "backup": "Copy a running mesh's streams, buckets and audit to a file.",
    "restore": "Fill an empty mesh from a backup.",
    "partitions": "Show a mesh's partitions, or grow it to more.",
    "doctor": "Check this machine and the mesh.",
    "features": "List what this install supports.",
    "eval": "Score routing, inputs and completion on a file of labelled tasks.",
    "bench": "Measure throughput, latency and memory.",
}
_LISTINGS = ("list", "list-tools", "status", "tail", "dead-letters", "partitions")
"""By the time that one of these prints, it has nothing left to do but print, so its reader may leave."""


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    code = SUCCESS if argv and argv[0] in _LISTINGS else FAILURE  # Unless the command comes to its end.
    try:
        code = _dispatch(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, `head` for example, has had enough. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return code


def _dispatch(argv: list[str]) -> int:
    if not argv:
        print(_help(), file=sys.stderr)
        return USAGE
    name, *rest = argv
    if name in ("-h", "--help", "help"):
        if name == "help" and rest:
            return _dispatch([rest[0], "--help"])
        print(_help())
        return SUCCESS
    if name in ("-V", "--version"):
        print(f"taskyard {plugins.version()}")
        return SUCCESS
    return _call(name, rest)


def _call(name: str, argv: list[str]) -> int:
    from taskyard.config.environment import export_dotenv
    from taskyard.contract.errors import TaskyardError

    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")  # An answer may hold any character, and the terminal may not.
    try:
        command = _load(name)
        export_dotenv()
        return command(argv)
    except TaskyardError as error:
        if "--json" in argv:
            from taskyard_cli.display.output import print_json

            with contextlib.suppress(BrokenPipeError):  # The failure must still give its exit code.
                print_json({"error": error.error})
        print(f"taskyard: {plain(error.message)}", file=sys.stderr)
        return exit_code_of_error(error.code)


def _load(name: str) -> Callable[[list[str]], int]:
    from taskyard.contract.errors import TaskyardError, did_you_mean

    if name in COMMANDS:
        modules = (f"taskyard_cli.commands.{group}.{name.replace('-', '_')}" for group in ("tasks", "mesh", "admin"))
        command: Callable[[list[str]], int] = import_module(next(filter(find_spec, modules))).main
    elif name in (added := plugins.commands()):
        command = added[name].load()
    else:
        hint = did_you_mean(name, [*COMMANDS, *added]) or " `taskyard --help` lists them."
        raise TaskyardError("invalid_input", f"There is no command {name[:100]!r}.{hint}")
    return command


def _help() -> str:
    summaries = {name: plugins.summary(entry) for name, entry in plugins.commands().items() if name not in COMMANDS}
    rows = "\n".join(f"  {name:<14}{summary}" for name, summary in (COMMANDS | summaries).items())
    return (
        "usage: taskyard [--version] COMMAND ...\n\n"
        "Publish a task to a NATS subject and get an answer.\n\n"
        f"commands:\n{rows}\n\n"
        "`taskyard COMMAND --help` gives a command's options. To start:\n"
        '  taskyard run --demo "What is the stock price of AAPL?"'
    )
