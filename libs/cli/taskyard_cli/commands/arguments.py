"""What the commands' options have in common."""

import argparse
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from taskyard.config.settings import Settings, load_settings
from taskyard_cli.display.text import plain
from taskyard_cli.exits import USAGE
from taskyard_cli.main import COMMANDS

_PATIENCE_SECONDS = 60


class _Paragraphs(argparse.HelpFormatter):
    """Wraps each paragraph of an epilog by itself. One that starts with a space keeps its lines."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        paragraphs = text.strip("\n").split("\n\n")
        return "\n\n".join(each if each.startswith(" ") else fill(each, width, indent) for each in paragraphs)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, *, json: bool = True, caller: bool = True) -> None:
        super().__init__(
            prog=f"taskyard {command}", description=COMMANDS[command], formatter_class=_Paragraphs, allow_abbrev=False
        )
        if json:
            self.add_argument("--json", action="store_true", help="print JSON")
        if caller:
            self.add_argument("--caller", metavar="NAME", help="who to speak as (default: TASKYARD_CALLER, or local)")

    def add_demo(self) -> None:
        self.add_argument("--demo", action="store_true", help="use sample data in place of the providers")

    def add_data(self, what: str = "the data folder") -> None:
        self.add_argument("--data", type=_folder, metavar="DIR", help=f"{what} (default: TASKYARD_DATA, or .taskyard)")

    def add_owner(self, who: str = "for operators") -> None:
        self.add_argument("--owner", metavar="NAME", help=f"{who}: the caller whose task it is")

    def add_priority(self) -> None:
        words = "from -10 to 10. Among your own tasks, the highest goes first"
        self.add_argument("--priority", type=int, metavar="N", help=words)

    def add_patience(self) -> None:
        """`patience` is how long a pause may last for the command to stay. At a longer one, it leaves the task."""
        self.set_defaults(patience=_PATIENCE_SECONDS)
        group = self.add_mutually_exclusive_group()
        for flag, seconds, purpose in (
            ("--wait", math.inf, "stay for a sleep or a wait that may last over a minute"),
            ("--detach", 0, "leave the task on the mesh at any sleep or wait, and exit 0"),
        ):
            group.add_argument(flag, dest="patience", action="store_const", const=seconds, help=purpose)

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(USAGE, f"{self.prog}: {plain(message[:500])}\n")


def settings_of(options: argparse.Namespace) -> Settings:
    """The settings, with any `--demo`, `--data` and `--policy` in place of their variables."""
    given = {name: value for name in ("demo", "data", "policy") if (value := getattr(options, name, None))}
    return load_settings().model_copy(update=given)


def _folder(text: str) -> Path:
    # A shell leaves the ~ of --data=~/mesh as it is.
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least:,} to {most:,}")
        return int(text)

    return parse
