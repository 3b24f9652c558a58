"""Renders an answer on a terminal."""

from typing import ClassVar

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Markdown, MarkdownElement, TableElement
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from taskyard_cli.display.plain_text import to_text
from taskyard_cli.display.sparkline import sparkline
from taskyard_cli.display.text import plain

_LONGEST = 100_000
"""Rendering more than this takes seconds, and nobody reads it on a screen."""


class _Fence(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain
        if self.lexer_name == "mermaid" and (chart := sparkline(code)):
            title, *lines, span = chart.split("\n")
            yield Text.assemble((title, "bold"), "\n", ("\n".join(lines), "cyan"), "\n", span)
        elif self.lexer_name == "csv":
            yield Segment(code)  # Neither padded nor wrapped, so that it can be copied.
        else:
            yield from super().__rich_console__(console, options)


class _WholeTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"  # By default, a narrow screen would cut digits off a number.
            yield table


class _Answer(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "fence": _Fence,
        "table_open": _WholeTable,
    }


def print_markdown(text: str) -> None:
    if len(text) > _LONGEST:
        print(to_text(text), flush=True)
        return
    console = Console()
    # A link shows its address, so that a tool cannot hide one behind friendly words.
    rendered = console.render(_Answer(plain(text), hyperlinks=False))
    # Markdown decodes entities such as &#x202e;, so what comes out is cleaned too.
    console.print(Segments(Segment(plain(segment.text), segment.style) for segment in rendered), crop=False)
