"""The public types of events and replies say what the mesh really sends."""

from typing import NotRequired, Required, get_args, get_origin, get_type_hints

import msgspec
import pytest

from taskyard import Event, History, Result, TemplateInfo, ToolInfo
from taskyard.contract.events import CloudEvent
from taskyard.contract.manifest import Manifest
from taskyard.journal import event as stored
from taskyard.journal.facts import EVENT_TYPES
from taskyard_planner.templates.template import Template

DATA_TYPES = {name: get_args(each)[1] for each in get_args(Event) for name in get_args(get_args(each)[0])}


def names(struct):
    return {field.encode_name for field in msgspec.structs.fields(struct)}


def json_kinds(annotation):
    """The kinds of JSON value that a type allows, but for null."""
    schema = msgspec.json.schema(annotation)
    options = schema.get("anyOf", [schema])
    return {"object" if "$ref" in each else "string" if "enum" in each else each.get("type") for each in options} - {
        "null"
    }


def test_every_type_of_event_is_typed():
    assert DATA_TYPES.keys() == set(EVENT_TYPES.values())
    assert CloudEvent.__required_keys__ | CloudEvent.__optional_keys__ == names(stored.Event)
    assert CloudEvent.__optional_keys__ == {"salt"}  # The first release's events have none.


@pytest.mark.parametrize(("fact", "name"), EVENT_TYPES.items())
def test_an_event_s_typed_fields_are_those_of_its_fact(fact, name):
    fields = {field.encode_name: field for field in msgspec.structs.fields(fact)}
    typed = get_type_hints(DATA_TYPES[name], include_extras=True)
    del typed["refs"]

    for key, annotation in typed.items():
        bare = get_args(annotation)[0] if get_origin(annotation) in (Required, NotRequired) else annotation
        assert json_kinds(bare) == json_kinds(fields[key].type), key
        assert (key in DATA_TYPES[name].__required_keys__) == fields[key].required, key


def test_the_replies_types_name_the_fields_of_the_structs_that_are_sent():
    assert History.__required_keys__ == names(Result) | {"events"}
    assert TemplateInfo.__required_keys__ == names(Template)
    assert ToolInfo.__required_keys__ <= names(Manifest)


def test_an_error_code_from_a_newer_mesh_is_read():
    reply = b'{"task_id": "t", "status": "failed", "error": {"code": "brand_new", "message": "No."}}'

    assert msgspec.json.decode(reply, type=Result).error.code == "brand_new"
