import json
import shutil

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from taskyard_auditor.chain import seals
from taskyard_auditor.chain.lines import Line, sealed_line
from taskyard_auditor.chain.seals import BrokenError
from taskyard_auditor.chain.verifier import verify_lines
from taskyard_auditor.storage.folder import public_pem
from tests.unit.auditor.documented import verify_as_documented
from tests.unit.auditor.journal import Run, message

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
OTHER_KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))


def exported(blocks: list[list[str]], forged_block: int | None = None) -> list[str]:
    head = seals.first_head(KEY, 0)
    lines: list[Line] = []
    for number, bodies in enumerate(blocks, 1):
        block = seals.seal_block(OTHER_KEY if forged_block and number >= forged_block else KEY, head, bodies, 0)
        lines += [Line(head.position + 1 + i, body, block.hashes[i]) for i, body in enumerate(bodies)]
        lines[-1] = lines[-1]._replace(seal=block.seal.text)
        head = block.head
    lines[0] = lines[0]._replace(head=head.text)
    return [sealed_line(line) for line in lines]


bodies = st.sampled_from(["a", "é", '","auditposition":"1"}']).map(lambda text: json.dumps({"data": text}))
exports = st.lists(st.lists(bodies, min_size=1, max_size=3), min_size=1, max_size=4).map(exported)


@given(exports, st.data())
def test_no_other_selection_or_order_of_the_lines_verifies(lines, data):
    assert verify_lines(lines, KEY.public_key()).position == len(lines)
    other = data.draw(st.lists(st.sampled_from(lines), max_size=len(lines) + 1).filter(lambda other: other != lines))
    for changed in (other, lines[:-1], lines[1:], [*lines, lines[-1]]):
        with pytest.raises(BrokenError):
            verify_lines(changed, KEY.public_key())


def test_no_character_of_an_export_can_be_changed():
    text = "\n".join(exported([['{"a":1}', '{"a":2}'], ['{"a":3}']]))
    for index, character in enumerate(text):
        changed = text[:index] + chr(ord(character) ^ 1) + text[index + 1 :]
        with pytest.raises(BrokenError):
            verify_lines(changed.split("\n"), KEY.public_key())


def test_the_first_forged_block_is_named_though_most_signatures_are_skipped():
    blocks = [[f'{{"n":{number}}}'] for number in range(600)]
    lines = exported(blocks)[:1] + exported(blocks, forged_block=300)[1:]
    with pytest.raises(BrokenError, match=r"Block 300 \(events 300 to 300\) was changed"):
        verify_lines(lines, KEY.public_key())


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ("UPDATE events SET body = replace(body, '\"ops\"', '\"eve\"') WHERE position = 11", "Event 11, in block 2"),
        ("UPDATE events SET body = CAST(body AS BLOB) WHERE position = 11", "Event 11"),
        ("UPDATE events SET body = CAST(x'ff' AS TEXT) WHERE position = 11", "cannot be read after event"),
        ("UPDATE events SET hash = 'x' WHERE position = 11", "Event 11"),
        *(
            (f"UPDATE events SET {name} = 'x' WHERE position = 11", f"column `{name}`")
            for name in ("id", "time", "caller", "task_id", "type", "tool")
        ),
        ("UPDATE events SET tool = NULL WHERE position = 11", "column `tool`"),
        ("DELETE FROM events WHERE position = 1", "Event 1 was removed"),
        ("DELETE FROM events WHERE position = 11", "Event 11 was removed"),
        ("DELETE FROM events WHERE position = 21", "cut off after event 20"),
        ("DELETE FROM events", "cut off after event 0"),
        (
            "UPDATE events SET position = -position WHERE position IN (9, 10);"
            "UPDATE events SET position = 19 + position WHERE position < 0",
            "Event 9, in block 2",
        ),
        (
            "INSERT INTO events SELECT 0, 'x', time, caller, task_id, type, tool, hash, body FROM events LIMIT 1",
            "Event 0",
        ),
        (
            "INSERT INTO events SELECT 22, 'x', 0, caller, task_id, type, tool, hash, body FROM events LIMIT 1",
            "Event 22",
        ),
        ("DELETE FROM blocks WHERE position = 14", "Event 15"),
        ("DELETE FROM blocks WHERE position = 21", "Block 3"),
        ("UPDATE blocks SET seal = 'x' WHERE position = 7", "seal at event 7"),
        ("INSERT INTO blocks VALUES (99, 'x')", "`blocks` has 4 rows"),
        ("DELETE FROM head", "head in the database was removed"),
        (
            "UPDATE head SET seal = (SELECT replace(seal, '.block.', '.head.') FROM blocks LIMIT 1)",
            "signature is wrong",
        ),
        ("DROP TABLE events", "no such table"),
    ],
)
def test_verify_names_what_was_changed_in_the_database(filled, sql, audit, change, place):
    sql(change)
    verified = audit("verify")
    assert verified.code == 2
    assert place in verified.out


def test_verify_reports_as_json(filled, sql, audit, folder):
    sound = json.loads(audit("verify", "--json", "--data", folder.path).out)
    assert (sound["verified"], sound["events"], sound["blocks"], sound["hash"]) == (True, 21, 3, filled.head.hash)
    sql("DELETE FROM events WHERE position = 11")
    broken = json.loads(audit("verify", "--json").out)
    assert (broken["verified"], broken["position"]) == (False, 11)


def test_an_audit_with_no_events_verifies(store, audit):
    assert audit("verify")[:2] == (0, "Verified: the audit has no events yet.\n")
    assert audit("export")[:2] == (0, "")


def test_a_file_that_is_no_database_does_not_verify(folder, audit):
    folder.database.write_bytes(b"x" * 4096)
    assert audit("verify").code == audit("export").code == 2


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_an_export_verifies_with_the_public_key_alone(filled, folder, audit, tmp_path, encoding, newline):
    filled.seal([message(json.dumps([{"id": "x", "type": "t", "time": "2030-01-01T00:00:00Z"}], indent=2).encode())])
    file = tmp_path / "audit.jsonl"
    file.write_text(audit("export").out + "\n", encoding, newline=newline)
    key = shutil.copy(folder.public_key, tmp_path)
    shutil.rmtree(folder.path)
    assert "Verified 22 events in 4 blocks" in audit("verify", file, "--key", key).out
    assert audit("verify", file).code == 1


def test_another_key_is_named_as_the_cause(filled, audit, tmp_path):
    (tmp_path / "other.pub").write_text(public_pem(OTHER_KEY.public_key()))
    verified = audit("verify", "--key", "other.pub")
    assert verified.code == 2
    assert f"and not by {seals.fingerprint(OTHER_KEY.public_key())}" in verified.out


def test_the_export_of_a_database_that_lost_its_tail_does_not_verify(filled, sql, audit, tmp_path):
    [(old_head,)] = sql("SELECT seal FROM head")
    filled.seal([message(Run("d").whole())])
    sql(f"DELETE FROM events WHERE position > 21; UPDATE head SET seal = '{old_head}'")
    (tmp_path / "cut.jsonl").write_text(audit("export").out, "utf-8")
    assert "cut off after event 21" in audit("verify", "cut.jsonl").out


def test_a_filtered_export_says_that_it_cannot_be_verified(filled, audit, tmp_path):
    export = audit("export", "--caller", "alice")
    assert "cannot be verified" in export.err
    (tmp_path / "some.jsonl").write_text(export.out, "utf-8")
    verified = audit("verify", "some.jsonl")
    assert verified.code == 2
    assert "filtered export, which cannot be verified" in verified.out


def test_the_format_is_as_documented(filled, folder, audit):
    head = verify_as_documented(audit("export").out, folder.public_key.read_bytes())

    assert (head.block, head.position) == (3, 21)


@pytest.mark.parametrize(("old", "new"), [('"alice"', '"alicf"'), (".block.2.", ".block.4."), (".head.3.", ".head.2.")])
def test_a_verifier_that_follows_the_manual_finds_a_change(filled, folder, audit, old, new):
    with pytest.raises((AssertionError, InvalidSignature)):
        verify_as_documented(audit("export").out.replace(old, new, 1), folder.public_key.read_bytes())
