"""Where fuzzing starts, and the inputs that once broke a target. `make test` runs each of them."""

INPUTS = {
    "tasks": [
        b"\xef\xbb\xbf what time is it\r\n",
        b'{"TaskId": 7, "text": "\\ud83d\\ude00", "planner": "Rules", "scopes": "a:b", "dry_run": "yes"}',
        b'{"retry_of": "x", "force": true, "budget": {"usd": "1.5", "seconds": 1e3, "steps": "2", "tokens": 3}}',
        b'{"parallel": true, "steps": [{"id": "a", "capability": "x", "needs": 2}, {"id": 2, "task": "hi"}]}',
        b'{"steps": [{"id": "a", "capability": "x"}, {"task": {"steps": [{"capability": "y", "input": '
        b'{"v": ["${a.b[0]}", "$${", null]}}, {"task": {"text": "${step1} ${a}"}}]}}]}',
        b'{"steps": [{"id": "a", "sleep": "60"}, {"wait": {"signal": "${a.until}", "timeout": 9, "schema": {}}}, '
        b'{"capability": "x", "for_each": [1], "if": "item > 0", "max_parallel": 2, '
        b'"undo": {"capability": "y", "input": {"v": "${output.v}${index}"}}}]}',
        b'{"text": "\\ud800"}',
        b'{"text": "x", "budget": {"usd": "nan", "seconds": "inf"}}',
        b'{"task_id": %b}' % (b"9" * 5_000),
        b'{"steps": [{"capability": "x", "input": {"%b": "${"}}]}' % (b"k" * 20_000),
    ],
    "references": [
        b"${a.items[0].url} $${a} ${ a.items.-1 } ${b.n}",
        b"${a.trap}${b.trap}",
        b"${a.sign}${a.brace}",
        b"${a.sign}${b.n}",
        b"${a.sign}${a.sign}${b.n}${$}{b}",
        b"${a.%b}" % (b"k" * 20_000),
    ],
    "calculator": [
        b"round(sqrt(2) * -3.5e2, 2) // max(1, 2) % abs(min(-7, .5))",
        b"9**999 * 9^999 / 1e308",
        b"round(9**999, -1000) + 0**-1",
        "2 \N{MULTIPLICATION SIGN} 3 ÷ 4".encode(),
        b"1 + \xff",
    ],
    "condition_names": [
        b'size(a.items) > 0 && steps["stock-quote"].n == 3 // b.n',
        b"a.items.exists(b, b == null) && b.n > 1",
        b"list.all(x, x > 0) == x && has(a.sign) && 'n' in b",
        b"math.abs(math.n) == 1.0 ? type(a.sign) == string : a['items'][0].url == r'\\'",
        b"steps['stock-quote'].`a b` == null || {'k': b}.k.n == 7",
    ],
    "times": [
        b"259200",
        b" 0.5 ",
        b"2027-01-31t09:00:00.123z",
        b"2027-06-30 23:59 -0730",
        b"0001-01-01T00:00:00+23:59",
        b"1e999",
        b"9" * 400,
    ],
}

WORDS = {
    "tasks": [
        *(f'"{name}":' for name in ("id", "input", "needs", "task", "steps", "text", "budget", "capability", "usd")),
        *(f'"{name}":' for name in ("if", "for_each", "max_parallel", "sleep", "wait", "signal", "timeout", "undo")),
        *("${", "$${", "\\u", "null", "true", "1e999", '"nan"', "[]", "{}"),
    ],
    "references": ["${", "$${", "${$}", "${a.sign}", "${a.brace}", "${a.trap}", "${b.n}", "${a}", ".items", "[-1]"],
    "calculator": ["sqrt(", "abs(", "round(", "min(", "max(", "**", "//", "e308", "e-324", "**999", "1000", "-0.0"],
    "condition_names": [
        *("a.items", "b.n", "math.", "list", "steps[", ".exists(x, ", ".map(b, ", "has(", "type(", "size(", " in "),
        *("'''", 'r"', "//", "\n", "`", " && ", " == ", "1.5e3", "0x1u"),
    ],
    "times": ["2027-", "02-29", "T23:59:60", ".999999", "Z", "+24:00", "-00:00", "e308", "true"],
}
"""Pieces for the fuzzer to splice in, since coverage cannot see inside a regular expression or msgspec."""
