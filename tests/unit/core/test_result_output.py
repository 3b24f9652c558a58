import dataclasses
import subprocess
import sys
from datetime import date
from typing import TypedDict

import msgspec
import pydantic
import pytest

from taskyard import Result, TaskyardError
from taskyard.contract.errors import Error
from taskyard.contract.result import Outcome, PlanStep, StepResult

ORDER = {"id": "o-1", "due": "2027-03-01"}
RESULT = Result(
    task_id="t",
    status="running",
    plan=[PlanStep(name, "find", {}, []) for name in ("order", "orders", "refund", "mail", "later")],
    results={
        "order": StepResult(True, "find", ORDER, None),
        "orders": StepResult(True, "find", [ORDER], None),
        "refund": StepResult(False, "refund", None, Error("denied", "No scope.")),
        "mail": StepResult(False, None, None, None, Outcome.NOT_TAKEN),
    },
)


class Model(pydantic.BaseModel):
    id: str
    due: date


@dataclasses.dataclass
class Data:
    id: str
    due: date


class Struct(msgspec.Struct):
    id: str
    due: date


class Typed(TypedDict):
    id: str
    due: date


@pytest.mark.parametrize("kind", [Model, Data, Struct, Typed])
def test_an_output_comes_as_the_type_or_says_where_it_misfits(kind):
    order = kind(id="o-1", due=date(2027, 3, 1))

    assert (RESULT.output("order", kind), RESULT.output("orders", list[kind])) == (order, [order])
    assert RESULT.output("order") == ORDER
    wrong = Result(task_id="t", status="completed", results={"a": StepResult(True, "t", ORDER | {"due": "s3"}, None)})
    with pytest.raises(TaskyardError, match=f"step 'a' is not a valid {kind.__name__}.*due") as refused:
        wrong.output("a", kind)
    assert (refused.value.code, "s3" in refused.value.message) == ("invalid_input", False)


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ("ordr", "not_found", "no step 'ordr'. Did you mean 'order'?"),
        ("x", "not_found", "Its steps are: order, orders, refund, mail, later."),
        ("later", "not_found", "has no output yet: the task is running."),
        ("refund", "denied", "failed, so it has no output. No scope."),
        ("mail", "skipped", "was not taken"),
    ],
)
def test_a_step_with_no_output_says_why(step, code, words):
    with pytest.raises(TaskyardError) as refused:
        RESULT.output(step)
    assert (refused.value.code, words in refused.value.message) == (code, True)


def test_a_result_does_not_import_pydantic():
    program = """
import importlib.util, sys
sys.modules["taskyard"] = importlib.util.module_from_spec(importlib.util.find_spec("taskyard"))  # Less its exports.
import taskyard.contract.result
sys.exit("pydantic" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
