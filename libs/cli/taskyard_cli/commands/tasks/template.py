"""`taskyard template`: registers, lists, runs and removes named plans."""

import argparse
import asyncio
import math
import re
import uuid
from collections.abc import Iterator
from typing import Any

import msgspec

from taskyard import Client, TaskyardError, TemplateInfo
from taskyard.client.admin import AdminClient
from taskyard_cli.client.follow import follow_on_screen
from taskyard_cli.client.settling import settled_on
from taskyard_cli.client.template_source import read_template
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.commands.filters import add_labels
from taskyard_cli.display.output import json_text, print_json, print_table
from taskyard_cli.display.result import print_result
from taskyard_cli.display.text import one_line
from taskyard_cli.exits import SUCCESS, exit_code_of_status
from taskyard_cli.interrupts import interrupt_on_stop

_ACTIONS = {
    # Its usage, the least and the most words that it takes, and its options.
    "register": ("FILE|-", 1, 1, ("shared",)),
    "save": ("NAME TASK_ID [PARAMETER[=STEP.INPUT]...]", 2, math.inf, ("shared", "description")),
    "list": ("[NAME]", 0, 1, ()),
    "run": ("NAME [PARAMETER=VALUE...]", 1, math.inf, ("task_id", "dry_run", "labels", "priority")),
    "remove": ("NAME", 1, 1, ("shared",)),
}
_YES_NO = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_EXAMPLES = {"integer": "12", "number": "1234.5", "boolean": "true", "array": '["a", "b"]', "object": '{"a": 1}'}
_EPILOG = """
register names a template after its file, if it has no name of its own. It refuses a capability that the catalog lacks,
an input that does not fit its tool, and a parameter that is undeclared or unused. `list NAME --json` prints a template
that can be edited and registered again. Your own template comes before a shared one of the same name.

run reads each value by its parameter's type: a boolean as true, false, yes, no, on, off, 1 or 0, and an array or an
object as JSON. The same --task-id with other values, or after the template has changed, is a conflict.

save gives each parameter the task's value as its default. `symbol` takes that input in every step where it is no
reference, and `first=quote.symbol` takes it in one step. Repeat a name for several inputs that had one value.
STEP.undo.INPUT, STEP.for_each, STEP.max_parallel, STEP.sleep and STEP.timeout can be parameters too, and an undo's
input follows its step's if both had the same value.

save keeps conditions, loops, waits, undos, steps that were not taken, and the revised input that worked. A secret input
or list becomes a required parameter, and a value that a condition reads from params becomes one with a default. Each of
a model's rounds needs the one before, and a sub-task's text is planned by the rules at each run. It leaves out the
task's text, scopes, budget and labels, the model's own calls, failed steps that the model worked around, and context
steps that no tool requires. It refuses a secret in a sub-task, a condition or a wait, a sub-task that a model planned,
and a tool that writes in two of a model's rounds if either has a condition or a loop.
"""


def main(argv: list[str]) -> int:
    parser = Parser("template")
    parser.epilog = "".join(f"  taskyard template {action} {takes}\n" for action, (takes, *_) in _ACTIONS.items())
    parser.epilog += _EPILOG
    parser.add_argument("action", choices=_ACTIONS)
    parser.add_argument("words", nargs="*", default=[], metavar="WORD", help="see below")
    parser.add_argument("--shared", action="store_true", help="for operators: the template that everyone may run")
    parser.add_argument("--description", metavar="TEXT", help="for save: what the template does")
    parser.add_argument("--task-id", metavar="ID", help="for run: the same id again gives the same Result")
    parser.add_argument("--dry-run", action="store_true", help="for run: plan and route, and call no tool")
    add_labels(parser, "for run: give the task this label. Repeat it for several")
    parser.add_priority()
    parser.add_patience()
    options = parser.parse_intermixed_args(argv)
    takes, least, most, allowed = _ACTIONS[options.action]
    if not least <= len(options.words) <= most:
        parser.error(f"{options.action} takes {takes}")
    for option in ("shared", "description", "task_id", "dry_run", "labels", "priority"):
        if getattr(options, option) and option not in allowed:
            parser.error(f"{options.action} takes no --{option.replace('_', '-').removesuffix('s')}")
    if options.action != "run" and options.patience != parser.get_default("patience"):
        parser.error(f"{options.action} takes no --wait or --detach")
    document = read_template(options.words[0]) if options.action == "register" else {}
    client = AdminClient(caller=options.caller)
    interrupt_on_stop()
    return asyncio.run(_act(client, options, document))


async def _act(client: AdminClient, options: argparse.Namespace, document: dict[str, Any]) -> int:
    name, *rest = options.words or [None]
    answer: object
    async with client:
        if options.action == "run":
            return await _run(client, name, rest, options)
        if options.action == "remove":
            await client.remove_template(name, shared=options.shared)
            answer, templates = {"removed": name}, None
        elif options.action == "list":
            templates = await client.templates(name)
            answer = {"templates": templates}
        elif options.action == "register":
            document = await settled_on(client, document)
            templates = [answer := await client.register_template(document, shared=options.shared)]
        else:
            about = {"description": options.description, "shared": options.shared}
            templates = [answer := await client.save_template(name, rest[0], _parameter_places(rest[1:]), **about)]
    if options.json:
        print_json(answer)
    elif templates is None:
        print(f"Removed {name}.")
    elif name is None:
        print_table(("TEMPLATE", "SHARED", "PARAMETERS", "DESCRIPTION"), map(_row, templates))
    else:
        _show(templates[0])
    return SUCCESS


async def parameter_values(client: Client, name: str, words: list[str]) -> dict[str, Any]:
    """The values of a template's parameters, from words of the form NAME=VALUE."""
    (template,) = await client.templates(name)
    values: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or key in values:
            problem = f"{key[:100]} is given twice" if equals else "A parameter is given as NAME=VALUE, with no spaces"
            raise TaskyardError("invalid_input", f"{problem}. `taskyard template list {name}` shows them.")
        values[key] = _parameter_value(key, text, template["parameters"].get(key, {}).get("type", "string"))
    return values


async def _run(client: AdminClient, name: str, words: list[str], options: argparse.Namespace) -> int:
    values = await parameter_values(client, name, words)
    task_id = uuid.uuid4().hex if options.task_id is None else options.task_id
    task = await client.fill_template(name, values) | {"task_id": task_id, "dry_run": options.dry_run}
    task |= {"labels": options.labels} if options.labels else {}
    task |= {} if options.priority is None else {"priority": options.priority}
    result = await follow_on_screen(client, task, task_id, as_json=options.json, patience=options.patience)
    print_result(result, as_json=options.json, owner=client.caller)
    return exit_code_of_status(result.status, detached=not options.patience)


def _parameter_value(name: str, text: str, kind: str) -> Any:
    """A parameter's text as a value of its type. No error shows the text, since it may be a secret."""
    if kind == "string":
        return text
    text = text.strip()
    if kind == "boolean" and text.lower() in _YES_NO:
        return _YES_NO[text.lower()]
    if kind in ("integer", "number") and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return int(text) if _INTEGER.fullmatch(text) else float(text)
    try:
        if kind in ("array", "object"):
            return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        pass
    raise TaskyardError("invalid_input", f"The parameter {name} must be of type {kind}, such as {_EXAMPLES[kind]}.")


def _parameter_places(words: list[str]) -> dict[str, list[str]]:
    chosen: dict[str, list[str]] = {}
    for word in words:
        name, _, place = word.partition("=")
        chosen.setdefault(name, []).append(place or name)
    return chosen


def _row(template: TemplateInfo) -> tuple[str, ...]:
    names = (f"{name}?" if "default" in each else name for name, each in template["parameters"].items())
    return template["name"], "yes" if template["shared"] else "", ", ".join(names), template["description"]


def _show(template: TemplateInfo) -> None:
    title = template["name"] + (" (shared)" if template["shared"] else "")
    print(one_line(f"{title}: {template['description']}" if template["description"] else title), end="\n\n")
    if template["parameters"]:
        rows = (
            (name, each["type"], json_text(each["default"]) if "default" in each else "required", each["description"])
            for name, each in template["parameters"].items()
        )
        print_table(("PARAMETER", "TYPE", "DEFAULT", "DESCRIPTION"), rows)
        print()
    print_table(("STEP", "CAPABILITY", "INPUT"), _step_rows(template["steps"], ""))


def _step_rows(steps: list[dict[str, Any]], prefix: str) -> Iterator[tuple[str, str, str]]:
    """A row for what each step does, and then one for each thing that says when, how often, and how it is undone."""
    for step in steps:
        name, task = prefix + step["id"], step.get("task", {})
        if "capability" in step:
            yield name, step["capability"], json_text(step.get("input", {}))
        elif "steps" in task:
            settings = {field: value for field, value in task.items() if field != "steps"}
            yield name, "(task)", json_text(settings) if settings else ""
        else:
            kind = next(kind for kind in ("task", "sleep", "wait") if kind in step)
            yield name, f"({kind})", json_text(step[kind])
        for field in ("for_each", "max_parallel", "if"):
            if field in step:
                yield "", f"({field})", step[field] if isinstance(step[field], str) else json_text(step[field])
        yield from _step_rows(task.get("steps", []), f"{name}.")
        if undo := step.get("undo"):
            yield f"{name}.undo", undo["capability"], json_text(undo.get("input", {}))
