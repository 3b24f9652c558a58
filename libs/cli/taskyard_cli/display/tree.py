"""A task's plan as a tree that changes as its events arrive."""

from dataclasses import dataclass
from typing import Any, Self, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text
from rich.tree import Tree

from taskyard import Event, Result
from taskyard_cli.display.events import ROLES, describe_input
from taskyard_cli.display.text import counted, one_line, plain

_LINES_OF_TEXT = 6
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
# In the order in which steps are kept when the screen cannot hold them all.
_LOOKS = {
    "failed": ("✗", "red"),
    "running": ("", "cyan"),
    "waiting": ("?", "yellow"),
    "pending": ("·", "dim"),
    "skipped": ("-", "dim"),
    "done": ("✓", "green"),
}


@dataclass
class _Row:
    name: str
    input: str
    state: str = "pending"
    tool: str = ""
    note: str = ""

    def end(self, code: str | None, message: str = "") -> None:
        self.state = "done" if code is None else "skipped" if code == "skipped" else "failed"
        self.note = f"{code}: {message}" if code else ""


class PlanTree:
    """Every label is a `Text`, which rich never reads as markup."""

    def __init__(self, task_id: str, console: Console | None = None) -> None:
        self._task_id = task_id
        self._status = "planning"
        self._rows: dict[str, _Row] = {}
        self._helpers: set[str] = set()
        """The steps that serve the planner, which the Result does not show."""
        self._text = ""
        self._console = console or Console()
        self._live = Live(console=self._console, get_renderable=self.render, transient=True, refresh_per_second=12)

    def __enter__(self) -> Self:
        self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        if self._rows:
            self._console.print(self.render(), "")

    def on_event(self, event: Event) -> None:
        kind, data = event["type"].removeprefix("taskyard."), cast(dict[str, Any], event["data"])
        if kind == "plan":
            self._status = "running"
            for step in data.get("steps") or ():
                if role := data.get("role"):
                    self._helpers.add(step["id"])
                    self._rows[step["id"]] = _Row(ROLES.get(role, role), "")
                else:
                    self._add(step["id"], step.get("capability"), step.get("input"))
        if (row := self._rows.get(data.get("step", ""))) is None:
            return
        error = data.get("error") or {}
        if kind == "dispatch":
            row.state, row.tool = "running", data.get("tool") or ""
        elif kind in ("observe", "error"):
            row.end(error.get("code"), error.get("message", ""))
        elif kind == "revise":
            row.state, row.note = "running", f"{data.get('action')}: {data.get('reason')}"
        elif kind == "approval_required":
            row.state, row.note = "waiting", "needs an operator's approval"

    def on_text(self, piece: str) -> None:
        self._text = (self._text + piece)[-_LINES_OF_TEXT * (self._console.width - 10) :]

    def on_result(self, result: Result) -> None:
        """The Result can arrive before the events do, and has the last word."""
        self._status, self._text = result.status, ""
        self._rows = {step: row for step, row in self._rows.items() if step not in self._helpers}
        for step in result.plan:
            row = self._add(step.id, step.capability, step.input)
            if outcome := result.results.get(step.id):
                row.tool = outcome.tool or ""
                row.end(outcome.error.code if outcome.error else None)
                row.note = outcome.error.code if outcome.error else ""  # The answer has the message.
            elif row.state == "running":
                row.state = "pending"

    def render(self) -> RenderableType:
        tree = Tree(
            Text.assemble((self._status, "bold"), (f"  task {one_line(self._task_id)}", "dim")), guide_style="dim"
        )
        rows = list(self._rows.values())
        room = max(self._console.height - 4 - (_LINES_OF_TEXT + 2 if self._text else 0), 5)
        kept = set(map(id, sorted(rows, key=lambda row: list(_LOOKS).index(row.state))[:room]))
        for row in rows:
            if id(row) in kept:
                tree.add(self._label(row))
        if len(rows) > room:
            done = sum(row.state == "done" for row in rows)
            tree.add(Text(f"and {counted(len(rows) - room, 'more step')}; {done:,} of {len(rows):,} done", "dim"))
        return Group(tree, "", Text(" ".join(plain(self._text).split()))) if self._text else tree

    def _add(self, step: str, capability: str | None, input: dict[str, Any] | None) -> _Row:
        kind = capability or "sub-task"
        return self._rows.setdefault(step, _Row(kind if step == kind else f"{step}: {kind}", describe_input(input)))

    def _label(self, row: _Row) -> Text:
        mark, style = _LOOKS[row.state]
        mark = mark or _SPINNER[int(self._console.get_time() * 12) % len(_SPINNER)]
        label = Text.assemble((mark, style), " ", one_line(row.name), no_wrap=True, overflow="ellipsis")
        tool = f"via {row.tool}" if row.tool and not row.name.endswith(row.tool) else ""
        for words, look in ((row.input, "dim"), (tool, "dim"), (row.note, style)):
            if words:
                label.append(f"  {one_line(words)}", look)
        return label
