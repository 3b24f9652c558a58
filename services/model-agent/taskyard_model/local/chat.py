"""Writes a request and its tools as the tokens of Granite's chat template. No text can become a control token."""

import json
import re
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from taskyard.providers import Offer
from taskyard_model.local.schemas import as_shown

# The model was trained on these very words.
_BEFORE_TAGS = (
    "You are a helpful assistant with access to the following tools. You may call one or more tools to assist with "
    "the user query.\n\nYou are provided with function signatures within "
)
_AFTER_TOOLS = (
    "\n\nFor each tool call, return a json object with function name and arguments within <tool_call></tool_call> XML "
    'tags:\n<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>. If a tool does not '
    "exist in the provided list of tools, notify the user that you do not have the ability to fulfill the request."
)
_CONTROLS = ("<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>", "<tools>", "</tools>", "<tool_call>")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Chat:
    def __init__(self, tokenizer: Path) -> None:
        """Raises `ValueError` if the tokenizer lacks one of the template's tokens."""
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.encode_special_tokens = True
        ids: list[Any] = [self._tokenizer.token_to_id(each) for each in _CONTROLS]
        if None in ids:
            raise ValueError(f"its tokenizer has no {_CONTROLS[ids.index(None)]}")
        self._role, self._role_end, self.end, self._tools, self._tools_end, self.call = map(int, ids)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text.encode(errors="replace").decode()).ids)

    def prompt(self, request: str, tools: Mapping[str, Offer], today: date) -> list[int]:
        """Up to the start of the model's turn. `tools` are by the names under which it is to call them."""
        listed = "".join(f"\n{_signature(name, tool)}" for name, tool in tools.items())
        system = [
            *self.encode(_BEFORE_TAGS),
            *(self._tools, self._tools_end, *self.encode(" XML tags:\n")),
            *(self._tools, *self.encode(f"{listed}\n"), self._tools_end),
            *self.encode(_AFTER_TOOLS + _dates(request, today)),
        ]
        ending = [self.end, *self.encode("\n")]
        user = [*self._opening("user"), *self.encode(request), *ending]
        return [*self._opening("system"), *system, *ending, *user, *self._opening("assistant")]

    def _opening(self, role: str) -> list[int]:
        return [self._role, *self.encode(role), self._role_end]


def _dates(request: str, today: date) -> str:
    """The date of each day that the request names. The model cannot count days, and uses any date that it is told."""
    offsets = {"yesterday": -1, "today": 0, "tonight": 0, "tomorrow": 1}
    offsets |= {name: (day - today.weekday()) % 7 for day, name in enumerate(_WEEKDAYS)}
    named = dict.fromkeys(word for word in re.findall(r"[a-z]+", request.lower()) if word in offsets)
    return "".join(f"\n\n{word.title()} is {today + timedelta(offsets[word])}." for word in named)


def _signature(name: str, tool: Offer) -> str:
    function = {"name": name, "description": tool.description, "parameters": as_shown(tool.input_schema)}
    return json.dumps({"type": "function", "function": function}, ensure_ascii=False)
