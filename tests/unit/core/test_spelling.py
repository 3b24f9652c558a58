"""Keys in any spelling."""

import pytest

from taskyard.contract.spelling import BadKeyError, Keys

KEYS = Keys(["dry_run", "default"], aliases={"rehearsal": "dry_run"})


@pytest.mark.parametrize("key", ["dry_run", "dryRun", "Dry-Run", " DRY RUN", "Rehearsal"])
def test_a_key_is_found_however_it_is_spelt(key):
    assert KEYS.respell({key: True}) == {"dry_run": True}


def test_a_null_counts_as_left_out_unless_it_is_kept():
    assert KEYS.respell({"dry_run": None, "Default": None}, keep_null=["default"]) == {"default": None}


def test_an_unknown_key_may_be_kept_as_it_is_written():
    assert KEYS.respell({"My-Note": 1, "DryRun": 2}, keep_unknown=True) == {"My-Note": 1, "dry_run": 2}


@pytest.mark.parametrize(
    ("document", "says"),
    [
        ({"dry_rum": 1}, "dry_rum: unknown field. Did you mean 'dry_run'?"),
        ({"x": None}, "x: unknown field. The fields are: dry_run, default."),
        ({"dry_run": 1, "dryRun": 2}, "dry_run is given twice."),
    ],
)
def test_an_unknown_or_repeated_key_is_refused(document, says):
    with pytest.raises(BadKeyError) as caught:
        KEYS.respell(document)

    assert (str(caught.value), caught.value.key) == (says, list(document)[-1])
