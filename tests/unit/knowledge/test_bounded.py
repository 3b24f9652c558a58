"""The child process that parses files."""

import os
import re
import signal

import psutil
import pytest

from taskyard import ToolError
from taskyard.providers import decode_text
from taskyard_knowledge.bounded import BoundedProcess


def test_a_call_past_a_limit_or_a_crash_costs_that_call_alone():
    with BoundedProcess(seconds=0.2) as process:
        with pytest.raises(ToolError, match=r"over 0.2 s"):
            process.call(re.fullmatch, "(a+)+b", "a" * 80)
        with pytest.raises(ToolError, match="crashed"):
            process.call(signal.raise_signal, signal.SIGKILL)
        assert process.call(sum, [1, 2]) == 3
    with BoundedProcess(mib=200) as process, pytest.raises(ToolError, match="over 200 MiB") as raised:
        process.call(eval, "[b'x' * 2**20 for _ in range(400)], __import__('signal').pause()")
    assert raised.value.code == "too_large"


def test_errors_come_back_and_one_process_serves_until_it_is_closed(tmp_path):
    with BoundedProcess() as process:
        child = process.call(os.getpid)
        assert process.call(os.write, 1, b"noise") == 5
        with pytest.raises(ToolError, match=r"It is not text"):
            process.call(decode_text, b"%PDF-1.7", "It")
        with pytest.raises(ToolError, match=r"It is damaged: invalid literal"):
            process.call(int, "x")
        with pytest.raises(ToolError, match=r"No such file or directory\.$"):
            process.call((tmp_path / "gone").read_bytes)
        assert process.call(os.getpid) == child != os.getpid()
    assert not psutil.pid_exists(child)
