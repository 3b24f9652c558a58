"""Reads text, JSON and YAML as people and their editors save them.

The encodings are tried in a fixed order, since charset-normalizer's own guess misreads short files, such as `£20` in
UTF-8.
"""

import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from taskyard.contract.errors import TaskyardError

FENCE_LINE = re.compile(r"```\w*")
_FENCED = re.compile(rf"\s*{FENCE_LINE.pattern}[ \t]*\n(.*)\n[ \t]*```\s*", re.DOTALL)
_NOT_PLAIN_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF-", b"{\\rtf")
"""How ZIP, old Office, gzip, PDF and RTF files start."""
_UNDECODED = re.compile("[\udc80-\udcff]")
_LONGEST_LINE = 64 * 1024 * 1024
_STRING = r'("(?>(?:[^"\\\n]+|\\.)*)"?)'
_JSON_COMMENT = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)\*/|(/\*(?s:.*))")
TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_ODD_SPACE = re.compile(rf"{_STRING}|[\xa0\u200b]")
_WINDOWS_PATH = re.compile(r'(?<!\\)"[CD]:\\[a-z][\w.-]+[\\"]')
_CURLY_QUOTED = re.compile("[\u201c\u201e\u2018][^\u201c\u201d]*[\u201d\u201c\u2019]")
CURLY_ADVICE = "these quotes are a word processor's, and would be a part of the value. Use plain ones"
_YAML_SPACING = re.compile(r"^[ \xa0-]*([\w*-]+:[ \xa0]+)?", re.MULTILINE)


def decode_text(raw: bytes, name: str) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, with no byte order mark and with plain newlines."""
    from charset_normalizer import from_bytes

    # A sample of one byte turns off its guess by statistics, which reads the UTF-8 of "# £20" as "# Â£20".
    # So the first encoding that fits is taken.
    found = from_bytes(
        raw, cp_isolation=_encodings(raw, name), steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if found is None:
        raise _not_text(name)
    text = re.sub(r"(?<!\r)\r++\n", "\n", str(found)).replace("\r", "\n")
    _refuse_nul(text, name)
    # Files that were joined end to end have a mark at the start of a line.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a")


def read_lines(file: IO[bytes], name: str, guessed: Callable[[int], None] = lambda _: None) -> Iterator[str]:
    """The lines of a file of any size, from its start. Only CR and LF end one, and a bad byte reads as U+FFFD.

    `guessed` is told the number of each line that is not UTF-8, and so is taken for Windows-1252.
    """
    file.flush()
    head = os.pread(file.fileno(), 4096, 0)
    encoding = _encodings(head, name)[0]
    _refuse_nul(head.decode(encoding, errors="ignore"), name)
    encoding, errors = ("utf-8-sig", "surrogateescape") if encoding == "utf_8" else (encoding, "replace")
    # A TextIOWrapper round `file` would close it.
    with open(file.fileno(), encoding=encoding, errors=errors, closefd=False) as text:
        text.seek(0)
        for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise TaskyardError("too_large", f"{name} has a line of over {_LONGEST_LINE:,} characters.")
            # Each line is judged alone, so that one which another editor added does not change how the rest read.
            if _UNDECODED.search(line):
                guessed(number)
                line = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
            yield line.lstrip("\ufeff").rstrip("\n\x1a")


def unfenced(text: str) -> str:
    """The text without a Markdown fence that was pasted with it. An empty line in its place keeps the line numbers."""
    return f"\n{fenced[1]}" if (fenced := _FENCED.fullmatch(text)) else text


def is_curly_quoted(value: str) -> bool:
    return _CURLY_QUOTED.fullmatch(value) is not None


def check_backslashes(text: str, name: str) -> None:
    r"""Refuse "C:\temp\new", which every format here would read with a tab and a line break."""
    if found := _WINDOWS_PATH.search(text):
        line = text.count("\n", 0, found.start()) + 1
        problem = "between double quotes, a backslash starts an escape. Write each one of a path twice"
        raise TaskyardError("invalid_task", f"{name}, line {line}: {problem}.")


def _not_text(name: str) -> TaskyardError:
    return TaskyardError("invalid_task", f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _refuse_nul(text: str, name: str) -> None:
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise TaskyardError(
            "invalid_task", f"{name} is not text, or is damaged: line {line} has a NUL character. Save it as UTF-8."
        )


def _encodings(raw: bytes, name: str) -> list[str]:
    """The encodings that a file may be in, the likeliest first."""
    from charset_normalizer.utils import identify_sig_or_bom

    if raw.startswith(_NOT_PLAIN_TEXT):
        raise _not_text(name)
    if (marked := identify_sig_or_bom(raw)[0]) in ("utf_8", "utf_16", "utf_32"):
        return [str(marked)]
    if b"\0" in (head := raw[:4096]):  # UTF-16 with no mark. The library often takes the wrong byte order.
        encoding = "utf_16_le" if head[1::2].count(0) > head[::2].count(0) else "utf_16_be"
        # A stray NUL does not make it so. In UTF-16, much of the text has one, or else the line ends do.
        line_ends = sum(map(head.decode(encoding, errors="ignore").count, "\r\n"))
        if 4 * head.count(0) >= len(head) or 2 * line_ends > sum(map(head.count, b"\r\n")):
            return [encoding]
    return ["utf_8", "cp1252"]


def read_text(path: str | Path) -> str:
    """A file's text, as `decode_text` gives it. A `TaskyardError` names the file."""
    try:
        return decode_text(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise TaskyardError("invalid_task", f"Cannot read {path}: {error.strerror}.") from None


def read_document(path: Path) -> Any:
    return parse_document(read_text(path), str(path))


def parse_document(
    text: str, name: str, *, respelled: Callable[[str], Any] = float, repeated: Callable[[str], None] | None = None
) -> Any:
    """JSON or YAML as plain JSON values. A repeated key, NaN or infinity is an error, since a value would be lost.

    A `name` that ends in `.json` allows comments and trailing commas.

    Args:
        respelled: Reads a number that would not be written back as it stands, such as 10.10 or 12e45.
        repeated: Is told of a key that a JSON object repeats. The last value then counts.
    """
    text = unfenced(text)
    check_backslashes(text, name)
    if is_json := name.lower().endswith((".json", ".jsonc")) and text.lstrip().startswith(("{", "[", "//", "/*")):
        # Editors allow comments and a comma after the last item. Spaces in their place keep lines and columns.
        # A JSON5 parser would also drop in silence the backslash of "\d+" or "C:\Users", which JSON refuses.
        for pattern in (_JSON_COMMENT, _ODD_SPACE, TRAILING_COMMA):
            text = pattern.sub(lambda found: found[0] if found.lastindex else re.sub(".", " ", found[0]), text)
    try:
        number, unique = (
            partial(_number, name=name, respelled=respelled),
            partial(_unique, name=name, repeated=repeated),
        )
        return json.loads(text, object_pairs_hook=unique, parse_float=number, parse_constant=number)
    except RecursionError:
        raise TaskyardError("invalid_task", f"{name} is nested too deeply.") from None
    except ValueError as error:
        if is_json:
            raise TaskyardError("invalid_task", f"{name} is not valid JSON: {error}.{_json_hint(error)}") from None
    return _parse_yaml(text, name, respelled)


def _json_hint(error: ValueError) -> str:
    found = error.doc[error.pos : error.pos + 1] if isinstance(error, json.JSONDecodeError) else ""
    if found and found in "'\u2018\u201c\u201d\u201e":
        return ' JSON has only plain double quotes, as in "a".'
    return " Write each backslash twice." if found == "\\" else ""


def _number(text: str, name: str, respelled: Callable[[str], Any]) -> Any:
    if not math.isfinite(number := float(text)):
        raise TaskyardError("invalid_task", f"{name} holds {text[:40]}, which is not a finite number.")
    return number if repr(number) == text else respelled(text)


def _unique(pairs: list[tuple[str, Any]], name: str, repeated: Callable[[str], None] | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            if not repeated:
                raise TaskyardError("invalid_task", f"{name} has the key {key!r} twice in one object.")
            repeated(key)
        found[key] = value
    return found


def _parse_yaml(text: str, name: str, respelled: Callable[[str], Any]) -> Any:
    import yaml

    # Text pasted from a page has no-break spaces where YAML needs plain ones.
    text = _YAML_SPACING.sub(lambda found: found[0].replace("\xa0", " "), text)
    try:
        documents = [document for document in yaml.load_all(text, _yaml_loader(respelled)) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _yaml_hint(error.problem or "", text, error.problem_mark.line if error.problem_mark else 0)
        raise TaskyardError("invalid_task", f"{name}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise TaskyardError("invalid_task", f"{name} is not valid YAML: {error}.") from None
    if len(documents) > 1:
        raise TaskyardError("invalid_task", f"{name} holds {len(documents)} YAML documents. Keep one in each file.")
    return documents[0] if documents else None


def _yaml_hint(problem: str, text: str, number: int) -> str:
    """Advice for what people most often get wrong. `number` counts lines from 0."""
    line = "".join(text.splitlines()[number : number + 1])
    if "'\\t'" in problem:
        return " Indent with spaces, not tabs."
    if (
        re.search(r"token|alias|alphabetic|constructor|mapping values|a key must be text", problem)
        and "if:" not in line
    ):
        return " A value needs quotes if it has `: ` in it, or starts with one of * & @ % ! ` { [."
    if re.search(r"\b(approve_)?if:\s+\S", line) and "repeated" not in problem:
        return """ Put the whole condition in quotes, as in if: '!a.ok && a.text == "b: c"'."""
    if problem.startswith("expected ',' or") and re.search(r"\$\{|\?", line):
        return " Inside { } or [ ], a value with ${ or ? needs quotes."
    return ""


def _after(node: Any) -> str:
    """The start of the text that follows a YAML node."""
    return str(node.end_mark.buffer[node.end_mark.pointer : node.end_mark.pointer + 200])


def _indents(text: str, tab: int) -> bool:
    """Whether a tab is among the spaces that start a line with a value."""
    before, after = text[max(tab - 200, 0) : tab].rpartition("\n")[2], text[tab : tab + 200].lstrip(" \t")
    return not before.strip(" \t-") and after[:1] not in "#\n\0"


def _has_thousands(items: list[Any]) -> bool:
    """Whether a list reads like `[1,000, 2,500]`. `[100,200]` does not, since all its commas are alike."""
    pairs = [
        (str(a.value), str(b.value), b.start_mark.index - a.end_mark.index)
        for a, b in itertools.pairwise(items)
        if a.id == b.id == "scalar" and not (a.style or b.style)
    ]
    tight = [b for a, b, gap in pairs if gap == 1 and re.fullmatch(r"-?\d{1,3},\d{3}(\.\d+)?", f"{a},{b}")]
    return bool(tight) and (any(gap > 1 for *_, gap in pairs) or "000" in tight)


def _is_cut_short(value: str, after: str) -> bool:
    """Whether a # that looks like a part of the value ends it, as in `Order #12`, `Post to #sales` or `#sales`."""
    return bool(re.match(r" #\d" if value and " " not in value else r" #\w", after))


@lru_cache(8)
def _yaml_loader(respelled: Callable[[str], Any]) -> Any:
    """A loader with JSON's scalars. YAML 1.1 would read the ticker ON as true, and 007 or 12:30 as numbers."""
    import yaml

    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

        def scan_to_next_token(self) -> None:
            super().scan_to_next_token()
            # YAML forbids a tab only as indentation, and PyYAML anywhere.
            while self.peek() == "\t" and not _indents(self.buffer, self.pointer):
                self.forward()
                super().scan_to_next_token()

        def construct_document(self, node: yaml.Node) -> Any:
            return self.construct_object(node, deep=True)  # It refuses a value that holds itself.

        def compose_sequence_node(self, anchor: Any) -> yaml.SequenceNode:
            node = super().compose_sequence_node(anchor)
            if node.flow_style and _has_thousands(node.value):
                problem = "a comma here starts the next item. Write 1000 for 1,000, or a space after each comma"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
            return node

        def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
            if (event := self.peek_event()).tag == "!":  # type: ignore[no-untyped-call]
                # It would be dropped, which turns `if: ! found.ok` into its opposite.
                problem = "a value that starts with ! needs quotes"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
            node = super().compose_scalar_node(anchor)
            if not node.style and node.tag.endswith((":str", ":null")) and _is_cut_short(node.value, _after(node)):
                problem = "# starts a comment here. Put the value in quotes, or a space after the # of a comment"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.end_mark)
            if not node.style and is_curly_quoted(node.value):
                raise yaml.MarkedYAMLError(problem=CURLY_ADVICE, problem_mark=node.start_mark)
            return node

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                    problem = f"the key {key.value!r} is repeated" if key.id == "scalar" else "a key must be text"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                if key.value in ("if", "approve_if") and value.value == "" and not value.style:
                    # As null it would count as left out, and its step would always run, or run unasked.
                    raise yaml.MarkedYAMLError(problem=f"{key.value} has no condition", problem_mark=key.start_mark)
                if node.flow_style and value.value == "" and not _after(key).lstrip().startswith(":"):
                    # `{amount: 1,000}` would be 1, and a key `000` with no value.
                    problem = "inside { }, a value with a comma needs quotes, and a key needs a space after its colon"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                if key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"
            return super().construct_mapping(node, deep)

        def construct_finite(self, node: yaml.ScalarNode) -> Any:
            if not math.isfinite(number := self.construct_yaml_float(node)):
                problem = f"{node.value[:40]} is not a finite number"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
            return number if repr(number) == node.value else respelled(node.value)

    Loader.add_constructor("tag:yaml.org,2002:float", Loader.construct_finite)
    for tag, pattern in {
        "null": r"~|null|Null|NULL|",
        "bool": r"true|True|TRUE|false|False|FALSE",
        "int": r"-?(0|[1-9][0-9]*)",
        "float": r"-?(0|[1-9][0-9]*)?(\.[0-9]+([eE][-+]?[0-9]+)?)|-?[1-9][0-9]*[eE][-+]?[0-9]+"
        r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
        "merge": r"<<",
    }.items():
        Loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})\\Z"), None)
    return Loader
