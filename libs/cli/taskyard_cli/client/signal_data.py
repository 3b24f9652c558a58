"""Reads a signal's data from an argument, a file or standard input."""

import json
import os
from typing import Any

from taskyard.config.files import decode_text, parse_document, unfenced
from taskyard.config.numerals import Numeral, as_numbers, doubt
from taskyard.contract.errors import TaskyardError
from taskyard_cli.client.task_source import DOCUMENTS, read_input
from taskyard_cli.display.output import say

_QUOTING = """Text needs JSON's quotes inside the shell's, as in '"yes"' or '{"parcel": "P-1"}'."""


def read_data(argument: str) -> Any:
    """The value that the argument holds, or else that of the file it names. YAML needs a file that is named so."""
    try:
        return parse_json(decode_text(os.fsencode(argument), "The data"), "The data")
    except TaskyardError as error:
        if argument != "-" and not os.path.exists(argument):  # noqa: PTH110 (Path.exists raises on a long name)
            if len(argument.split()) == 1 and argument.lower().endswith(DOCUMENTS):
                raise TaskyardError("invalid_input", f"There is no file {argument[:300]}.") from None
            raise TaskyardError("invalid_input", f"{error.message} {_QUOTING}") from None
    text, name = read_input(argument)
    if not name.lower().endswith((".yaml", ".yml")):
        return parse_json(text, name)
    if (data := parse_document(text, name, respelled=Numeral)) is None:
        raise TaskyardError("invalid_input", f"{name} is empty. For a signal with no data, leave the file out.")
    places: list[str] = []
    data = as_numbers(data, "data", places)
    if places:
        say(f"warning: {doubt(places)}")
    return data


def parse_json(text: str, name: str) -> Any:
    """JSON, and nothing else. Read as YAML, any typing slip would pass for a string."""
    text = unfenced(text)
    if not text.strip():
        raise TaskyardError("invalid_input", f"{name} is empty.")
    # `parse_document` holds such a file to JSON itself, and allows it comments.
    if not (name.lower().endswith((".json", ".jsonc")) and text.lstrip().startswith(("{", "[", "//", "/*"))):
        try:
            json.loads(text)
        except (ValueError, RecursionError) as error:
            raise TaskyardError("invalid_input", f"{name} is not valid JSON: {error}.") from None
    return parse_document(text, name)
