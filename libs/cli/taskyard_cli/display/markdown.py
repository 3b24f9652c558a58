"""Renders an answer on a terminal."""

from rich.console import Console
from rich.markdown import Markdown
from rich.segment import Segment, Segments

from taskyard_cli.text import plain

_LONGEST = 100_000
"""Rendering more than this takes seconds, and nobody reads it on a screen."""


def print_markdown(text: str) -> None:
    if len(text) > _LONGEST:
        print(plain(text), flush=True)
        return
    console = Console()
    # A link shows its address, so that a tool cannot hide one behind friendly words.
    rendered = console.render(Markdown(plain(text), hyperlinks=False))
    # Markdown decodes entities such as &#x202e;, so what comes out is cleaned too.
    console.print(Segments(Segment(plain(segment.text), segment.style) for segment in rendered))
