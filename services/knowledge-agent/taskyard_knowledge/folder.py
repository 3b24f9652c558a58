"""The operator's folder: which files it holds now, and why any is left out."""

import stat
from collections import deque
from pathlib import Path
from typing import NamedTuple

from taskyard import ToolError

TEXTS = (".md", ".markdown", ".mdx", ".txt", ".text", ".rst", ".adoc", ".org")
HTML = (".html", ".htm", ".xhtml")
PDF = (".pdf",)
WORD = (".docx", ".docm", ".dotx", ".dotm")
DOCUMENTS = (*TEXTS, *HTML, *PDF, *WORD)
SHEETS = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
DATABASES = (".sqlite", ".sqlite3", ".db")
_MAX_ENTRIES = 10_000
_MOST_REPORTED = 10
_SIDE_FILES = ("-wal", "-shm", "-journal")
_OTHER_KIND = "This kind of file is not read."
_SAVE_AS = dict.fromkeys((".doc", ".dot", ".rtf", ".odt", ".pages"), ".docx") | dict.fromkeys(
    (".ppt", ".pptx", ".odp", ".mht", ".mhtml"), ".pdf"
)


class File(NamedTuple):
    name: str
    """Its path within the folder."""
    path: Path
    size: int
    version: tuple[int, ...]
    """It differs once the file has changed."""

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()


def scan(folder: Path) -> tuple[list[File], dict[str, str]]:
    """The documents and tables, and the reason for each other file. Hidden ones are passed over in silence."""
    root = folder.resolve()
    files: list[File] = []
    skipped: dict[str, str] = {}
    waiting, seen, count = deque([("", root)]), set(), 0
    while waiting:
        name, path = waiting.popleft()
        try:
            path = path.resolve(strict=True)
            status = path.stat()
            if not path.is_relative_to(root):
                skipped[name] = "It is a link that leads out of the folder."
            elif stat.S_ISDIR(status.st_mode):
                entries = [] if path in seen else sorted(path.iterdir())
                seen.add(path)
                entries = [each for each in entries if not _is_hidden(each.name)]
                count += len(entries)
                waiting += (
                    (f"{name}/{each.name}".lstrip("/").encode(errors="replace").decode(), each) for each in entries
                )
            elif stat.S_ISREG(status.st_mode) and name.lower().endswith((*DOCUMENTS, *SHEETS, *WORKBOOKS, *DATABASES)):
                version = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns, *_log_version(path))
                files.append(File(name, path, status.st_size, version))
            elif not name.endswith(_SIDE_FILES):
                other = _SAVE_AS.get(Path(name).suffix.lower())
                skipped[name] = f"{_OTHER_KIND} Save it as {other}." if other else _OTHER_KIND
        except (OSError, RuntimeError) as error:  # A loop of links is a RuntimeError.
            cause = getattr(error, "strerror", "Its links form a loop")
            if not name:
                raise ToolError("unavailable", f"The folder in TASKYARD_KNOWLEDGE cannot be read: {cause}.") from None
            skipped[name] = f"{cause}."
        if count > _MAX_ENTRIES:
            raise ToolError("too_large", f"The folder in TASKYARD_KNOWLEDGE holds over {_MAX_ENTRIES:,} files.")
    return sorted(files), skipped


def report(skipped: dict[str, str]) -> str | None:
    """The skipped files, as a few sentences for an answer."""
    # A folder of pictures must not crowd out a document that is broken.
    first = sorted(skipped.items(), key=lambda each: (each[1].startswith(_OTHER_KIND), each[1] == _OTHER_KIND, each))
    told = [f"{name}: {why.removeprefix(name).lstrip(',: ')}" for name, why in first[:_MOST_REPORTED]]
    more = [f"And {len(skipped) - _MOST_REPORTED:,} more."] if len(skipped) > _MOST_REPORTED else []
    return " ".join(["Skipped", *told, *more]) if skipped else None


def _is_hidden(name: str) -> bool:
    """Whether a file is one that a program keeps for itself, such as Office's lock on a document that is open."""
    return name.startswith((".", "~$")) or name.lower() in ("thumbs.db", "desktop.ini", "__macosx")


def _log_version(path: Path) -> tuple[int, ...]:
    """The version of a SQLite file's write-ahead log, which may change while the file does not."""
    try:
        status = Path(f"{path}-wal").stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size
