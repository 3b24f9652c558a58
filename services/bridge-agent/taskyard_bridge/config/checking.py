"""What `taskyard validate` says of the file. It starts no server, and connects to none."""

import re
from collections.abc import Callable
from pathlib import Path

from taskyard import TaskyardError
from taskyard_bridge.config.dialects import OwnKeyError
from taskyard_bridge.config.layouts import is_config
from taskyard_bridge.config.reading import read_config, read_file
from taskyard_bridge.config.variables import NotHereError


def check_file(path: Path, warn: Callable[[str], None], *, is_known: bool) -> str | None:
    """A summary of the file, or None if it is of another kind and not `is_known`. It raises for a mistake."""
    is_named_so = is_known or re.search(r"(?i)(^|[._-])mcp([._-](config|settings|servers))?\.json", path.name)
    try:
        if not is_config(read_file(path)) and not is_named_so:
            return None
    except TaskyardError:
        if not is_named_so and path.suffix.lower() != ".toml":
            return None
    config = read_config(path)
    elsewhere = [each.name for each in config.skipped if isinstance(each.cause, NotHereError)]
    names = [entry.name for entry in config.entries] + elsewhere
    if mistakes := [each for each in config.skipped if isinstance(each.cause, OwnKeyError)]:
        raise TaskyardError("invalid_input", "\n".join(f"{path}: {each}" for each in mistakes))
    for skipped in config.skipped:
        warn(f"On this machine, {skipped}" if skipped.name in elsewhere else str(skipped))
    for warning in config.warnings:
        warn(warning)
    off = f". Turned off: {', '.join(config.off)}" if config.off else ""
    return f"an MCP configuration, with {', '.join(names) or 'no entry in use'}{off}"
