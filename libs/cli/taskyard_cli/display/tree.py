"""A task's plan as a tree that changes as its events arrive."""

from dataclasses import dataclass
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text
from rich.tree import Tree

from taskyard import Event, Result
from taskyard.contract.result import PlanStep
from taskyard.journal.progress import Progress, StepProgress, StepStatus, status_of
from taskyard_cli.display.events import ROLES, describe_input
from taskyard_cli.display.text import counted, one_line, plain

_LINES_OF_TEXT = 6
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
# In the order in which steps are kept when the screen cannot hold them all.
_LOOKS: dict[StepStatus, tuple[str, str]] = {
    "failed": ("✗", "red"),
    "running": ("", "cyan"),
    "waiting": ("?", "yellow"),
    "pending": ("·", "dim"),
    "skipped": ("-", "dim"),
    "not_taken": ("-", "dim"),
    "completed": ("✓", "green"),
    "reused": ("✓", "green"),
}


@dataclass
class _Row:
    name: str
    input: str
    status: StepStatus = "pending"
    tool: str = ""
    note: str = ""
    revision: str = ""
    """Why the step is being tried again."""


class PlanTree:
    """Draws the tree while it is entered. Every label is a `Text`, which rich never reads as markup."""

    def __init__(self, task_id: str, progress: Progress, console: Console | None = None) -> None:
        self._task_id = task_id
        self._progress = progress
        self._status = "planning"
        self._rows: dict[str, _Row] = {}
        self._model_steps: set[str] = set()
        """The planner's own calls to a model, which the Result does not show."""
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

    async def on_event(self, event: Event) -> None:
        if event["type"] == "taskyard.finish":
            return  # `on_result` shows the end.
        if event["type"] == "taskyard.plan":
            self._status = "running"
        for step in await self._progress.add(event):
            if step.role:
                self._model_steps.add(step.shown.id)
                self._rows.setdefault(step.shown.id, _Row(ROLES.get(step.role, step.role), ""))
            row = self._row(step.shown)
            if event["type"] == "taskyard.revise":
                row.revision = f"{event['data']['action']}: {event['data']['reason']}"
            row.status, row.tool, row.note = step.status, step.tool or "", _note(step)

    def on_text(self, piece: str) -> None:
        self._text = (self._text + piece)[-_LINES_OF_TEXT * (self._console.width - 10) :]

    def on_result(self, result: Result) -> None:
        """The Result can arrive before the events do, and has the last word."""
        self._status, self._text = result.status, ""
        self._rows = {step: row for step, row in self._rows.items() if step not in self._model_steps}
        for step in result.plan:
            row = self._row(step)
            if outcome := result.results.get(step.id):
                row.status, row.tool = status_of(outcome), outcome.tool or ""
                row.note = outcome.error.code if outcome.error else ""  # The answer has the message.
            elif row.status == "running":
                row.status = "pending"

    def render(self) -> RenderableType:
        tree = Tree(
            Text.assemble((self._status, "bold"), (f"  task {one_line(self._task_id)}", "dim")), guide_style="dim"
        )
        rows = list(self._rows.values())
        room = max(self._console.height - 4 - (_LINES_OF_TEXT + 2 if self._text else 0), 5)
        kept = set(map(id, sorted(rows, key=lambda row: list(_LOOKS).index(row.status))[:room]))
        for row in rows:
            if id(row) in kept:
                tree.add(self._label(row))
        if len(rows) > room:
            done = sum(row.status in ("completed", "reused") for row in rows)
            tree.add(Text(f"and {counted(len(rows) - room, 'more step')}; {done:,} of {len(rows):,} done", "dim"))
        return Group(tree, "", Text(" ".join(plain(self._text).split()))) if self._text else tree

    def _row(self, step: PlanStep) -> _Row:
        if step.id not in self._rows:
            kind = step.capability or "sub-task"
            self._rows[step.id] = _Row(kind if step.id == kind else f"{step.id}: {kind}", describe_input(step.input))
        return self._rows[step.id]

    def _label(self, row: _Row) -> Text:
        mark, style = _LOOKS[row.status]
        mark = mark or _SPINNER[int(self._console.get_time() * 12) % len(_SPINNER)]
        label = Text.assemble((mark, style), " ", one_line(row.name), no_wrap=True, overflow="ellipsis")
        tool = f"via {row.tool}" if row.tool and not row.name.endswith(row.tool) else ""
        note = row.revision if row.status == "running" else row.note
        for words, look in ((row.input, "dim"), (tool, "dim"), (note, style)):
            if words:
                label.append(f"  {one_line(words)}", look)
        return label


def _note(step: StepProgress) -> str:
    if step.wait:
        return "needs an operator's approval" if step.wait.approvals else f"waiting for {step.wait.reason}"
    return f"{step.error.code}: {step.error.message}" if step.error else ""
