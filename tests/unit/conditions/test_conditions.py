"""Checking and evaluating a condition."""

import subprocess
import sys

import pytest
from cel_expr_python import cel
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard import TaskyardError
from taskyard.contract.steps.conditions import MAX_CHARS, fields_in, paths_in, pruned
from taskyard_conditions import check, holds, holds_for_each, values

SECRET = "hunter2"
DATA = {
    "total": 60,
    "text": "60",
    "none": None,
    "big": 2**53 + 1,
    "huge": 2**64,
    "secret": SECRET,
    "order": {"late": True, "lines": [{"n": 1}, {"n": 2.5}], "at": "2030-01-31T23:30:00Z", "a-b": 1},
    "names": ["a", "b", "c"],
    "list": {"items": [1]},
    "math": {"result": 4},
}
MANY = list(range(10_000))


def failure(code, function, *arguments):
    with pytest.raises(TaskyardError) as raised:
        function(*arguments)
    assert raised.value.code == code
    assert "\n" not in raised.value.message
    return raised.value.message


def only_what_it_names(expression, data):
    return pruned(data, list(paths_in(expression)))


@pytest.mark.parametrize(
    "expression",
    [
        "total > 50 && total == 60 && total != 60.5 && total in [1, 60]",
        "total / 8.0 == 7.5 && total / size(names) == 20 && size(names) / 2.0 == 1.5",
        "total * 2 - 1 == 119 && total % 7 == 4 && -7 % 2 == -1",
        "big == 9007199254740993 && big != 9007199254740992.0 && big - 1 < big",
        "size(names) > 2.5 && names[order.lines[0].n] == 'b'",
        "none == null && total != null && !(null in names)",
        "has(order.late) && !has(order.gone) && 'late' in order && order.`a-b` == order['a-b']",
        "order.gone || true",
        "!(order.gone && false)",
        "order.lines.exists(l, l.gone || l.n > 2) && order.lines.all(l, l.n > 0)",
        "order.lines.map(l, l.n) == [1, 2.5] && names.filter(n, n != 'b') == ['a', 'c']",
        "names.map(a, names.map(b, a + b))[2] == ['ca', 'cb', 'cc'] && names.exists_one(n, n == 'a')",
        "list.items == [1] && math.result == 4 && list != null",
        "type(total) == double && type(text) == string && double(text) == total && string(total) == text",
        "math.abs(-total) == math.greatest(1, total, 3) && math.least([2, 1]) == 1",
        "names.join('-').upperAscii().split('-')[1].matches('^[A-Z]$') && text.startsWith('6')",
        "timestamp(order.at) + duration('1h') > timestamp('2030-02-01T00:00:00Z')",
        "timestamp(order.at).getHours() == 23 && timestamp(order.at).getHours('Asia/Kolkata') == 5",
        "timestamp(order.at).getHours('America/St_Johns') == 20 && duration('36h').getHours() == 36",
        "'''a\\''' total''' != text // nobody\n && r'\\d' != text",
    ],
)
def test_what_is_true_holds_on_only_the_values_that_it_names(expression):
    assert holds(expression, DATA) is True
    assert holds(expression, only_what_it_names(expression, DATA)) is True
    assert {path[0] for path in paths_in(expression)} <= DATA.keys()


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("total / 2 > 1", "column 7: dividing by an integer could round. Write 2.0."),
        ("7 / 2 == 3", "Write 2.0"),
        ("size(names) / 2 == 1", "Write 2.0"),
        ("size(names) / size(text) == 1", "would round"),
        ("total / 0.0 > 1", "division by zero"),
        ("1e308 * total > 1", "not finite"),
        ("double('NaN') > 1", "not finite"),
        ("big + 0.5 > 1", "too large"),
        ("huge > 1", "64 bits"),
        ("text > 50", "a string cannot be compared with a number"),
        ("text == 60", "a string cannot be compared with a number"),
        ("text != 60", "a string cannot be compared with a number"),
        ("text in [60]", "a string cannot be compared with a number"),
        ("[text] == [60]", "a string cannot be compared with a number"),
        ("order.late == 1", "a boolean cannot be compared with a number"),
        ("total in order", "each key of the map is a string"),
        ("none > 1", "null cannot be compared"),
        ("order.gone", "no field 'gone'"),
        ("has(none.x)", "null has no field 'x'"),
        ("names[-1] == 'c'", "no such index"),
        ("names[0.5] == 'a'", "no such index"),
        ("total", "gives a number"),
        ("total && true", "true or false is needed"),
        ("nobody", "nothing is named 'nobody'"),
        ("order[secret]", "no such key"),
        ("int(secret) > 1", "int() cannot take"),
        ("text.matches(secret + '(')", "matches() cannot take"),
        ("timestamp(order.at).getHours(secret) > 1", "no such time zone"),
        ("'a\\u0000b'.matches('b')", "NUL"),
    ],
)
def test_what_would_be_silently_wrong_is_an_error_that_quotes_no_value(expression, cause):
    message = failure("invalid_input", holds, expression, DATA)

    assert cause in message
    assert SECRET not in message


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("", "column 1"),
        ("total >", "column 8"),
        ("a &&\n  nope(1)", "line 2, column 7: there is no function 'nope'"),
        ("len(a) > 1", "'size'"),
        ("a.startsWith()", "this many arguments"),
        ("a and b", "write &&"),
        ("a = 1", "write =="),
        ("${a.b} > 1", "directly"),
        ("package.late", 'steps["package"]'),
        ("a + 1", "never either"),
        ("size(a) && b", "never either"),
        ("a.filter(x, x)", "never either"),
        ("a ? 1 : 'b'", "never either"),
        (".a", "dot"),
        ("true\0 && false", "column 5"),
        ("(" * 100 + "a" + ")" * 100, "32 deep"),
        ("a" * (MAX_CHARS + 1), "limit is 2,000"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_expression_that_can_never_work_is_refused_with_its_place(expression, cause):
    assert cause in failure("invalid_task", check, expression)


def test_each_of_ten_thousand_items_may_look_in_a_list_as_long():
    each = [{"item": 2 * index, "index": index} for index in MANY]

    answers = holds_for_each("item in ids && index % 2 == 0 && ids[index] == index", {"ids": MANY}, each)

    assert answers == [index < 5000 and index % 2 == 0 for index in MANY]
    assert holds("ids.all(id, id >= 0) && size(ids.map(id, id)) == 10000", {"ids": MANY})


def test_an_error_for_an_item_names_its_index():
    each = [{"item": item, "index": index} for index, item in enumerate([{"n": 1}, {}])]

    assert "index 1" in failure("invalid_input", holds_for_each, "item.n > 0", {}, each)


@pytest.mark.parametrize(
    "expression",
    [
        "ids.all(a, ids.all(b, true))",
        "ids.all(a, ids.all(b, b.gone)) || true",
        "ids.all(a, ids == ids)",
        "size(ids.map(a, ids + ids)) > 0",
        "size(ids.map(a, text + text)) > 0",
        "text.replace('a', text) == ''",
        "ids.map(a, 'x').join(text) == ''",
        "text.matches('(a.*){900}b')",
        "ids.exists(a, text.contains('b'))",
    ],
)
def test_costly_work_ends_at_the_limit(expression, monkeypatch):
    monkeypatch.setattr(values, "MAX_COST", 200_000)

    assert "passes the limit" in failure("invalid_input", holds, expression, {"ids": MANY, "text": "a" * 100_000})


def test_the_items_of_a_step_share_one_limit():
    shared, each = {"text": "a" * 1_000_000}, [{"item": "b", "index": index} for index in range(100)]

    assert holds_for_each("text.contains(item)", shared, each[:10]) == [False] * 10
    assert "2,000,000 operations" in failure("invalid_input", holds_for_each, "text.contains(item)", shared, each)


LEAVES = ["x", "y", "m.k", "m.gone", "xs", "m", "1", "2.0", "0", "'a'", "true", "null", "[]", "has(m.k)"]
FORMS = [
    *(f"({{}} {sign} {{}})" for sign in ("&&", "||", "==", "!=", "<", ">=", "+", "-", "*", "/", "%", "in")),
    *(f"({{}}).{macro}(x, {{}})" for macro in ("all", "exists", "exists_one", "map", "filter")),
    *(f"({{}}).{method}({{}})" for method in ("contains", "matches", "startsWith")),
    *(f"{function}({{}})" for function in ("size", "int", "double", "string", "!", "-")),
    *("({})[{}]", "[{}, {}]", "{{{}: {}}}", "({} ? {} : x)"),
]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES), lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=5
)
SCALARS = st.sampled_from([0.0, 1.0, 2.5, -3.0, "", "a", "1", True, False, None])
VARIABLES = st.fixed_dictionaries(
    {"x": SCALARS, "y": SCALARS, "xs": st.lists(SCALARS, max_size=3), "m": st.fixed_dictionaries({"k": SCALARS})}
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(EXPRESSIONS, EXPRESSIONS, st.sampled_from(["{} == {}", "{} < {}", "{} || {}", "{} && {}"]), VARIABLES)
def test_an_answer_is_never_other_than_that_of_google_s_evaluator(left, right, form, variables):
    expression = form.format(left, right)
    try:
        ours = holds(expression, only_what_it_names(expression, variables))
    except TaskyardError:
        return

    theirs = cel.NewEnv().compile(expression, disable_check=True).eval(data=variables)

    assert theirs.type() == cel.Type.ERROR or theirs.value() is ours


def test_fields_are_found_after_a_dot_and_in_strings():
    assert list(fields_in("a.b.exists(x, x.c > 1.5 && 'd' in x)")) == ["b", "c", "d"]


def test_the_library_is_not_imported_until_a_condition_is_met():
    program = "import sys, taskyard_conditions, taskyard_scoper.service; sys.exit('cel_expr_python' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(("number", "text"), [(1234567, "1234567"), (1234567.25, "1234567.25"), (-0.00001, "-0.00001")])
def test_a_number_is_written_out_in_full(number, text):
    assert holds("string(n) == text", {"n": number, "text": text})


def test_numbers_in_strings_are_not_ordered_as_text_where_that_differs():
    assert "double(x)" in failure("invalid_input", holds, "pay > '2000'", {"pay": "900.10"})
    assert holds("code < '10001' && day < '2030-10-01'", {"code": "02134", "day": "2030-09-30"})
