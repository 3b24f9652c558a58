"""A verifier of the audit's exports, written from docs/audit.md with none of the auditor's code."""

import base64
import hashlib
import json
from typing import NamedTuple

from cryptography.hazmat.primitives.serialization import load_pem_public_key


class Seal(NamedTuple):
    block: int
    position: int
    hash: str


def verify_as_documented(export, public_pem):
    """Give the export's head. Whatever is wrong raises AssertionError or InvalidSignature."""
    key = load_pem_public_key(public_pem)
    lines = export.removesuffix("\n").split("\n")
    first = json.loads(lines[0])
    block, position, tip = _seal(first["auditcut"], "cut", key) if "auditcut" in first else (0, 0, "0" * 64)
    records, needed = set(), set()
    for line in lines:
        event, position = json.loads(line), position + 1
        body = line.rpartition(',"auditposition":')[0] + "}"
        assert event["auditposition"] == str(position)
        if "auditerased" in event:
            name, record, record_hash, signature = event["auditerased"].split(".")
            assert name == "taskyard-erased-1"
            remains = body.rpartition(',"auditerased":')[0] + "}"
            _check(key, signature, f"{name}.{position}.{tip}.{event['audithash']}.{record}.{record_hash}.{remains}")
            needed.add((int(record), record_hash))
        else:
            assert event["audithash"] == _moved_on(tip, body)
        tip = event["audithash"]
        if event["type"] == "taskyard.audit.erasure":
            records.add((position, tip))
        if "auditseal" in event:
            block += 1
            assert _seal(event["auditseal"], "block", key) == (block, position, tip)
            tip = _moved_on(tip, event["auditseal"])
    head = _seal(first["audithead"], "head", key)
    assert head == (block, position, tip)
    assert needed <= records
    return head


def _moved_on(tip, text):
    return hashlib.sha256((tip + text).encode()).hexdigest()


def _seal(text, wanted_kind, key):
    statement, _, signature = text.rpartition(".")
    _check(key, signature, statement)
    name, kind, block, position, _, tip, fingerprint = statement.split(".")
    assert (name, kind) == ("taskyard-audit-1", wanted_kind)
    assert fingerprint == hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]
    return Seal(int(block), int(position), tip)


def _check(key, signature, statement):
    key.verify(base64.urlsafe_b64decode(signature + "=="), statement.encode())
