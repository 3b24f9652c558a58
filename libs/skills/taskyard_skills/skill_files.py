"""Finds and reads skills: Markdown files of instructions for a model, with front matter."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from taskyard import Skill, TaskyardError
from taskyard.providers import BadKeyError, Keys, decode_text, did_you_mean, normalize_name, parse_document, read_text

_SKILL_BYTES = 64 * 1024
_KEYS = ("id", "name", "description", "tags", "examples", "tools", "artifact", "defer_loading", "advertise")
_FOREIGN_KEYS = ("license", "compatibility", "metadata", "allowed-tools")
_SPELLINGS = Keys((*_KEYS, *_FOREIGN_KEYS))
_ARTIFACTS = ("table", "chart", "export")
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_FRONT_MATTER = re.compile(r"(\s*)---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Parsed:
    """A skill as its file gives it."""

    skill: Skill
    description: str
    examples: list[str]
    origin: str
    lines: dict[str, int]
    """For each tool that it names, the line on which it does."""


def parse(text: str, origin: str, default_id: str) -> Parsed:
    """Read a skill's text. `origin` names it in errors, and if it ends in SKILL.md, that format's defaults hold."""
    raw = text.encode(errors="replace")
    if len(raw) > _SKILL_BYTES:
        refuse(f"{origin} has {len(raw):,} bytes, and a skill may have {_SKILL_BYTES:,}.")
    text = decode_text(raw, origin)
    if not (found := _FRONT_MATTER.match(text)):
        refuse(f"{origin}, line 1: a skill starts with front matter, between two lines of ---.")
    conventional = re.search(r"(?<![\w.-])skill\.md\Z", origin, re.IGNORECASE) is not None
    # Blank lines in place of the fence keep the numbering.
    front = _FrontMatter("\n" * (found[1].count("\n") + 1) + found[2], origin, lenient=conventional)
    name = front.text("id") or front.text("name") or default_id
    if not _ID.fullmatch(name):
        if front.text("id") or not _ID.fullmatch(default_id):
            front.refuse("id", f"{name[:80]!r} cannot be an id. Give one of up to 64 letters, digits, -, _ and dots.")
        name = default_id  # The name is a title.
    if not front.text("description"):
        front.refuse("description", "a skill needs a description, which tells the model when to follow it.")
    artifact = front.text("artifact").lower() or None
    if artifact not in (*_ARTIFACTS, None, "none"):
        hint = did_you_mean(artifact or "", _ARTIFACTS) or f" Use one of: {', '.join(_ARTIFACTS)}."
        front.refuse("artifact", f"there is no artifact {front.text('artifact')[:80]!r}.{hint}")
    tools = front.names("tools")
    skill = {
        "id": name,
        "body": text[found.end() :].strip("\n"),
        "tags": front.names("tags"),
        "tools": tools,
        "artifact": artifact if artifact in _ARTIFACTS else None,
        "deferred": front.switch("defer_loading", default=conventional),
        "advertise": front.switch("advertise", default=False),
    }
    lines = {tool: front.line("tools", tool) for tool in tools}
    return Parsed(msgspec.convert(skill, Skill), front.text("description"), front.texts("examples"), origin, lines)


def files_in(folder: Path) -> list[Path]:
    """The Markdown files in a folder, and each SKILL.md one level down. Or the folder's own SKILL.md, if it has one."""
    entries = _entries(folder)
    if not (paths := _skill_file(entries)):
        for path in entries:
            if path.is_dir():
                paths += _skill_file(_entries(path))
            elif path.suffix.lower() in (".md", ".markdown") and path.stem.lower() != "readme":
                paths.append(path)
    return paths


def read(path: Path) -> Parsed:
    return parse(read_text(path), str(path), path.absolute().parent.name if _skill_file([path]) else path.stem)


class _FrontMatter:
    def __init__(self, source: str, origin: str, *, lenient: bool) -> None:
        """If `lenient`, a key that is not close to one of ours is taken to be another program's."""
        self._lines = source.split("\n")
        self._origin = origin
        document = parse_document(source, origin) or {}
        if not isinstance(document, dict):
            self.refuse("", "the front matter must be lines of `key: value`.")
        try:
            self._values = _SPELLINGS.respell(document, keep_unknown=True)
        except BadKeyError as error:
            self.refuse(error.key, str(error))
        for key in document:
            if key not in _SPELLINGS and (not lenient or difflib.get_close_matches(key.lower(), _KEYS, cutoff=0.75)):
                self.refuse(key, f"unknown key {key[:80]!r}.{Keys(_KEYS, 'key').hint(key)}")

    def text(self, key: str) -> str:
        return self._text(key, self._values.get(key))

    def texts(self, key: str) -> list[str]:
        value = self._values.get(key)
        return [text for item in (value if isinstance(value, list) else [value]) if (text := self._text(key, item))]

    def names(self, key: str) -> list[str]:
        return [name.strip() for text in self.texts(key) for name in text.split(",") if name.strip()]

    def switch(self, key: str, *, default: bool) -> bool:
        if (word := self.text(key).lower()) and word not in _SWITCHES:
            self.refuse(key, f"{key} is {word[:80]!r}, and must be true or false.")
        return _SWITCHES.get(word, default)

    def line(self, key: str, item: str = "") -> int:
        """The number of the line that has the key, or that has this item under the key."""
        numbered = list(enumerate(self._lines, 1))
        keyed = (
            n for n, line in numbered if ":" in line and normalize_name(line.partition(":")[0]) == normalize_name(key)
        )
        start = min(keyed, key=lambda n: (self._lines[n - 1][0].isspace(), n), default=1)
        word = re.compile(rf"(?<![\w.-]){re.escape(item)}(?![\w.-])")
        return next((n for n, line in numbered[start - 1 :] if item and word.search(line.partition("#")[0])), start)

    def refuse(self, key: str, problem: str) -> NoReturn:
        refuse(f"{self._origin}, line {self.line(key)}: {problem}")

    def _text(self, key: str, value: Any) -> str:
        if isinstance(value, dict | list):
            self.refuse(key, f"{key} takes text. Put quotes around text that has a colon or brackets.")
        return "" if value is None else str(value).strip()


def _entries(folder: Path) -> list[Path]:
    try:
        # Editors and macOS leave hidden copies beside a file.
        return [path for path in sorted(folder.iterdir()) if not path.name.startswith(("_", ".", "~"))]
    except OSError as error:
        refuse(f"Cannot read the skills in {folder}: {error.strerror}.")


def _skill_file(paths: list[Path]) -> list[Path]:
    return [path for path in paths if path.name.lower() == "skill.md"]


def refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_input", message) from None
