"""Finds and reads skills: Markdown files of instructions for a model, with front matter.

Names that start with `_` or a dot are passed over, as is README.md. A SKILL.md may have other programs' keys, such
as `allowed-tools`, which have no effect, and nothing else in its folder is read or run. The key `id`, or else
`name`, replaces the file's name as the skill's id, and `tags` are for the A2A card.
"""

import contextlib
import difflib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from taskyard import Skill, TaskyardError
from taskyard.providers import BadKeyError, Keys, decode_text, did_you_mean, normalize_name, parse_document, read_text

_SKILL_BYTES = 64 * 1024
_KEYS = ("id", "name", "description", "tags", "examples", "tools", "artifact", "defer_loading", "advertise")
_FOREIGN_KEYS = ("license", "compatibility", "metadata", "allowed-tools", "disable-model-invocation")
_SPELLINGS = Keys((*_KEYS, *_FOREIGN_KEYS))
_ARTIFACTS = ("table", "chart", "export")
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_FRONT_MATTER = re.compile(r"(\s*)---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_FENCED = re.compile(r"\A\s*```\w*[ \t]*\n(---.*)\n```\s*\Z", re.DOTALL)
_KEY_AND_TEXT = re.compile(r"^([\w-]+):(?=\s)[ \t]*+(?![|>&*])(.*(?:\n[ \t]+.*)*)", re.MULTILINE)
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class UnfitError(TaskyardError):
    """A file that cannot be offered, though it has no mistake: it is over a limit, or is no skill for a model."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_input", message)


@dataclass(frozen=True)
class Parsed:
    """A skill as its file gives it."""

    skill: Skill
    description: str
    examples: list[str]
    origin: str
    lines: dict[str, int]
    """For each tool that it names, the line on which it does."""
    warnings: list[str] = field(default_factory=list)


def is_shared_format(origin: str) -> bool:
    """Whether it is a SKILL.md, which may have been written for another program."""
    return re.search(r"(?<![\w.-])skill\.md\Z", origin, re.IGNORECASE) is not None


def parse(text: str, origin: str, default_id: str) -> Parsed:
    """Read a skill's text. `origin` names it in errors, and if it ends in SKILL.md, that format's defaults hold."""
    raw = text.encode(errors="replace")
    if len(raw) > _SKILL_BYTES:
        raise UnfitError(f"{origin} has {len(raw):,} bytes, and a skill may have {_SKILL_BYTES:,}.")
    text = _FENCED.sub(r"\n\1", decode_text(raw, origin))
    if not (found := _FRONT_MATTER.match(text)):
        problem = f"{origin}, line 1: a skill starts with front matter, between two lines of ---."
        if re.match(r"\s*(---|\w+:)", text):
            refuse(problem)
        raise UnfitError(problem)  # Such as a changelog.
    conventional = is_shared_format(origin)
    # Blank lines in place of the fence keep the numbering.
    front = _FrontMatter("\n" * (found[1].count("\n") + 1) + found[2], origin, lenient=conventional)
    if front.switch("disable-model-invocation", default=False):
        raise UnfitError(f"{origin} has disable-model-invocation, and here only a model loads a skill.")
    default_id = default_id if _ID.fullmatch(default_id) else re.sub(r"[^\w.]+", "-", default_id).strip("-")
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
    try:
        checked = msgspec.convert(skill, Skill)
    except msgspec.ValidationError as error:
        refuse(f"{origin}: {error}.")
    return Parsed(checked, front.text("description"), front.texts("examples"), origin, lines, front.warnings)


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
        self._lenient = lenient
        self.warnings: list[str] = []
        document = parse_document(_KEY_AND_TEXT.sub(_quoted, source), origin, respelled=str) or {}
        if not isinstance(document, dict):
            self.refuse("", "the front matter must be lines of `key: value`.")
        try:
            self._values = _SPELLINGS.respell(document, keep_unknown=True)
        except BadKeyError as error:
            self.refuse(error.key, str(error))
        for key in document:
            if key not in _SPELLINGS and (not lenient or _is_misspelt(key.lower())):
                self.refuse(key, f"unknown key {key[:80]!r}.{Keys(_KEYS, 'key').hint(key)}")

    def text(self, key: str) -> str:
        return self._text(key, self._values.get(key))

    def texts(self, key: str) -> list[str]:
        value = self._values.get(key)
        items = value if isinstance(value, list) else [value]
        if self._lenient and any(isinstance(item, dict | list) for item in items):
            self.warnings.append(f"{self._origin}, line {self.line(key)}: {key} is not read, since it is not text.")
            return []
        return [text for item in items if (text := self._text(key, item))]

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


def _quoted(line: re.Match[str]) -> str:
    """A key and its value, in quotes if it is prose that YAML cannot read, such as `description: Use when: asked`."""
    key, value = line.groups()
    is_prose = key.lower() in ("description", "name")
    if key in Keys(_KEYS) and not is_prose:
        return line[0]
    with contextlib.suppress(TaskyardError):
        if not isinstance(parse_document(line[0], key)[key], dict | list) or not is_prose:
            return line[0]
    return f"{key}: {json.dumps(' '.join(value.split()), ensure_ascii=False)}" + "\n" * value.count("\n")


def _is_misspelt(key: str) -> bool:
    """Whether it is one of ours with a slip, as `description_zh` is not."""
    return bool(difflib.get_close_matches(key, [ours for ours in _KEYS if abs(len(ours) - len(key)) < 2], cutoff=0.75))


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
