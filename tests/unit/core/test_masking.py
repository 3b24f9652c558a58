"""A secret is masked however it is quoted, and the text around it stays."""

import json

from hypothesis import given
from hypothesis import strategies as st

from taskyard.contract.messages import encode
from taskyard.telemetry.masking import MASK, KnownSecrets, conceal, found_in, scrub, scrub_pieces

awkward = st.text(st.sampled_from(list("\"'\\\n\r\t ${}%/&é😀")), max_size=3)
secrets = st.lists(st.tuples(awkward, awkward), min_size=1, max_size=20).map(
    lambda pieces: "".join(f"{before}zqj{after}" for before, after in pieces)
)
quotings = st.lists(st.sampled_from([repr, json.dumps, lambda text: encode(text).decode()]), max_size=4)


def quoted(text, ways):
    for way in ways:
        text = way(text)
    return text


@given(secrets, quotings)
def test_no_copy_survives_any_quoting(secret, ways):
    # The next word starts with a letter that no escape has. After a space, "t" would read as more of "zqj \t".
    text = f"It refused {quoted(secret, ways)} promptly."

    assert found_in(encode({"given": text}), [secret, "other"]) == [secret]
    for masked in (scrub(text, [secret]), scrub_pieces(text, [secret])):
        assert ("zqj" in masked, masked.startswith("It refused"), masked.endswith("promptly.")) == (False, True, True)


@given(secrets, quotings, st.integers(0, 50))
def test_a_long_secret_that_is_cut_short_is_masked_in_a_message(secret, ways, cut):
    secret *= 200

    assert "zqj" not in scrub_pieces(quoted(secret, ways)[: 400 + cut].upper(), [secret]).lower()


def test_a_short_secret_is_masked_only_where_it_stands_alone():
    assert scrub("code 123, order 41234", ["123"]) == f"code {MASK}, order 41234"


@given(st.lists(secrets | awkward | st.integers().map(str), min_size=1, max_size=4), quotings)
def test_many_secrets_are_masked_as_each_would_be_and_few_are_looked_for(copied, ways):
    known = KnownSecrets(f"token-{number:04}-end" for number in range(200))
    known.near("")
    known.update(copied)
    text = quoted(f"before {' and '.join(copied)} token-0007-end", ways)
    value = {text: [text, *(int(each) for each in copied if each.isdecimal())]}

    assert conceal(value, (), known) == conceal(value, (), set(known))
    assert scrub(text, known) == scrub(text, set(known))
    assert found_in(encode(value), known) == found_in(encode(value), set(known))
    assert len(known.near(text)) < 50
