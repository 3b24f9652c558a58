"""A task's plan as a tree that changes as its events arrive."""

import contextlib
import re
from collections.abc import Iterator
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text
from rich.tree import Tree

from taskyard import Result
from taskyard.journal.progress import StepStatus
from taskyard_cli.display.rows import PlanRows, Row
from taskyard_cli.display.text import counted, one_line, plain

_LINES_OF_TEXT = 6
_MOST_CALLS = 12
_CAUGHT = ("!", "yellow")
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
# In the order in which steps are kept when the screen cannot hold them all.
_LOOKS: dict[StepStatus, tuple[str, str]] = {
    "failed": ("✗", "red"),
    "running": ("", "cyan"),
    "waiting": ("?", "yellow"),
    "pending": ("·", "dim"),
    "planned": ("·", "dim"),
    "cancelled": ("-", "dim"),
    "skipped": ("-", "dim"),
    "not_taken": ("○", "dim"),
    "dropped": ("○", "dim"),
    "completed": ("✓", "green"),
    "reused": ("✓", "green"),
}


class PlanTree:
    """Draws the tree while it is entered. Every label is a `Text`, which rich never reads as markup."""

    def __init__(self, task_id: str, plan: PlanRows, console: Console | None = None) -> None:
        self._task_id = task_id
        self._plan = plan
        self._text = ""
        self._console = console or Console()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        self._show()
        return self

    def __exit__(self, *_: object) -> None:
        self._hide()
        if self._plan.rows:
            self._console.print(self.render(), "")

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """Take the tree off the screen. Above it, rich would break a long command into lines."""
        was_shown = self._live is not None
        self._hide()
        try:
            yield
        finally:
            if was_shown:
                self._show()

    def on_text(self, piece: str) -> None:
        self._text = (self._text + piece)[-_LINES_OF_TEXT * (self._console.width - 10) :]

    def on_result(self, result: Result) -> None:
        self._text = ""
        self._plan.end(result)

    def render(self) -> RenderableType:
        title = Text.assemble((self._plan.status, "bold"), (f"  task {one_line(self._task_id)}", "dim"))
        tree, rows = Tree(title, guide_style="dim"), self._plan.listed(_MOST_CALLS)
        room = max(self._console.height - 4 - (_LINES_OF_TEXT + 2 if self._text else 0), 5)
        kept = set(map(id, sorted(rows, key=_urgency)[:room]))
        branches: dict[int, Tree] = {}
        for row in rows:
            if id(row) in kept:
                branches[id(row)] = branches.get(id(row.workflow), tree).add(self._label(row))
        if len(rows) > room:
            done = sum(row.status in ("completed", "reused") for row in rows)
            tree.add(Text(f"and {counted(len(rows) - room, 'more step')}; {done:,} of {len(rows):,} done", "dim"))
        return Group(tree, "", Text(" ".join(plain(self._text).split()))) if self._text else tree

    def _show(self) -> None:
        self._live = Live(console=self._console, get_renderable=self.render, transient=True, refresh_per_second=12)
        self._live.start(refresh=True)

    def _hide(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()

    def _label(self, row: Row) -> Text:
        mark, style = _CAUGHT if row.is_caught else _LOOKS[row.status]
        mark = mark or _SPINNER[int(self._console.get_time() * 12) % len(_SPINNER)]
        name = row.name if _says_kind(row) else f"{row.name}: {row.kind}"
        label = Text.assemble((mark, style), " ", one_line(name), no_wrap=True, overflow="ellipsis")
        if row.status == "not_taken":
            parts = [(f"not taken. {row.message}".removesuffix(". "), style)]
        elif progress := row.progress:
            parts = [(progress, style)]
        else:
            tool = f"via {row.tool}" if row.tool not in ("", row.kind) and not name.endswith(row.tool) else ""
            note = row.revision if row.status == "running" else ": ".join(filter(None, (row.code, row.message)))
            parts = [(row.input, "dim"), (tool, "dim"), (note, style)]
        for words, look in [*parts, (row.remark, style), (row.calls_left_out(_MOST_CALLS), "dim")]:
            if words:
                label.append(f"  {one_line(words)}", look)
        return label


def _says_kind(row: Row) -> bool:
    """A call is named after its capability, as in `map@3.refund[o-1]`."""
    last = re.split(r"[\[:]", row.id.rpartition(".")[2])[0]
    return row.kind == (last if row.workflow else row.id)


def _urgency(row: Row) -> int:
    """A workflow is kept before any of its calls, which are drawn below it."""
    own = list(_LOOKS).index(row.status)
    return max(own, _urgency(row.workflow)) if row.workflow else own
