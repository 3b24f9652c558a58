"""The fuzzer's inputs, run without the fuzzer."""

import pytest

from tests.fuzz.corpus import INPUTS
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize(("name", "number"), [(name, n) for name in TARGETS for n in range(len(INPUTS[name]))])
def test_an_input_is_read_or_refused_in_a_message_that_can_be_sent(name, number):
    TARGETS[name](INPUTS[name][number])
