"""The made-up replies stand in for the recordings, so they may invent values and never fields."""

import json

from tests.replies import MADE_UP, RECORDINGS, Replies


def fields(value, path=""):
    """The path of every field, with list positions and numeric ids left out."""
    if isinstance(value, list):
        return {field for item in value for field in fields(item, f"{path}[]")}
    if isinstance(value, dict):
        inner = [(f"{path}.{'*' if key.isdecimal() else key}", item) for key, item in value.items()]
        return {field for name, item in inner for field in (name, *fields(item, name))}
    return set()


def test_every_made_up_field_is_in_the_recording_of_the_same_name(shared):
    def fields_in(replies, name):
        return fields(json.loads(replies[name]))

    names = [name for name in MADE_UP if name.endswith(".json")]
    invented = {name: fields_in(Replies(), name) - fields_in(Replies(RECORDINGS), name) for name in names}
    assert {name: found for name, found in invented.items() if found} == {}
