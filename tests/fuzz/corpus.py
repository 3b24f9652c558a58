"""Where fuzzing starts, and the inputs that once broke a target. `make test` runs each of them."""

INPUTS = {
    "tasks": [
        b"\xef\xbb\xbf what time is it\r\n",
        b'{"TaskId": 7, "text": "\\ud83d\\ude00", "planner": "Rules", "scopes": "a:b", "dry_run": "yes"}',
        b'{"retry_of": "x", "force": true, "budget": {"usd": "1.5", "seconds": 1e3, "steps": "2", "tokens": 3}}',
        b'{"parallel": true, "steps": [{"id": "a", "capability": "x", "needs": 2}, {"id": 2, "task": "hi"}]}',
        b'{"steps": [{"id": "a", "capability": "x"}, {"task": {"steps": [{"capability": "y", "input": '
        b'{"v": ["${a.b[0]}", "$${", null]}}, {"task": {"text": "${step1} ${a}"}}]}}]}',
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
}

WORDS = {
    "tasks": [
        *(f'"{name}":' for name in ("id", "input", "needs", "task", "steps", "text", "budget", "capability", "usd")),
        *("${", "$${", "\\u", "null", "true", "1e999", '"nan"', "[]", "{}"),
    ],
    "references": ["${", "$${", "${$}", "${a.sign}", "${a.brace}", "${a.trap}", "${b.n}", "${a}", ".items", "[-1]"],
    "calculator": ["sqrt(", "abs(", "round(", "min(", "max(", "**", "//", "e308", "e-324", "**999", "1000", "-0.0"],
}
"""Pieces for the fuzzer to splice in, since coverage cannot see inside a regular expression or msgspec."""
