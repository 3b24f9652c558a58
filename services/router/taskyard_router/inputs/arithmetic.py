"""Reads arithmetic, in words or signs, as an expression. Every word must be understood, or there is none."""

import ast
import math
import re
import warnings

from taskyard_router.inputs.formulas import split_formula
from taskyard_router.inputs.reader import ABSENT, Operation, Reader
from taskyard_router.inputs.units import read_conversion, target_unit
from taskyard_router.text.days import find_periods
from taskyard_router.text.features import Features, per_text
from taskyard_router.text.numbers import with_digits
from taskyard_router.text.sentence import Found, covered
from taskyard_router.text.word_lists import AUXILIARIES, COURTESIES, word_set

_MAX_CHARS = 2000
_ASKING = word_set(
    "what what's whats how much the a an i me you we tell give show find get calculate calc compute evaluate solve "
    "work out answer result value total equal equals make makes be to of for when if with and figure math maths "
    "formula expression following provide come comes it : , . ? = !"
)
_FILLER = _ASKING | AUXILIARIES | COURTESIES

_NUMBER = r"(?<![\w.])\d+(?:\.\d+)?(?!\w|\.\S)"
_ATOM = rf"(?:{_NUMBER}|\w*\((?:[^()]|\([^()]*\))*\))"
_TERM = rf"({_ATOM}(?: ?\*\* ?-? ?{_ATOM})*)"
_SIGNED = rf"(-?{_ATOM})"

_POWER = r"(?= (?:squared|cubed|raised|to the)\b)"
_FRACTION = r"(?<![\w./])\d+/\d+(?![\w/]|\.\d)"

_OPERATORS = [
    # A sign in words is part of its number: "negative 3 squared" is 9, though -3 ** 2 is -9.
    (
        rf"(?:\bnegative |(?:^|(?<=[a-z] )(?<!squared )(?<!cubed )|(?<=[-+*/(] ))(?:minus |-))({_NUMBER}){_POWER}",
        r"(-\1)",
    ),
    (rf"\bnegative ({_NUMBER})", r"(-\1)"),
    # Among words, a fraction is one number: "10 divided by 2/5" is not 10 / 2 / 5.
    (rf"(\b(?:by|over|of|to|power|root|sqrt) |\u00f7 ?)({_FRACTION})", r"\1(\2)"),
    (rf"({_FRACTION})(?= (?:squared|cubed|raised|to the)\b)", r"(\1)"),
    (rf"(?<![/^*%] )(?<![%^*])({_FRACTION}) of (?=[\d(])", r"\1 * "),
    (r"\btake away (?=\S+ from\b)", "take "),
    (r"\baway from\b", "from"),
    # "Is 5 less than 20" asks for no number.
    (rf"^(?:what is |what's )?({_NUMBER}) less than ({_NUMBER})\W*$", r"\2 - \1"),
    (rf"^(?:what is |what's )?({_NUMBER}) more than ({_NUMBER})\W*$", r"\2 + \1"),
    (r"\u00d7|\u00b7|\b(?:times|multiplied (?:by|with))\b|(?<=[\d)]) ?x ?(?=[\d(])", " * "),
    (r"\u00f7|\b(?:divided (?:by|buy)|over)\b", " / "),
    (r"\^|\b(?:raised )?to the power(?: of)?\b|\braised to\b", " ** "),
    (r"\bto the (\d+)(?:st|nd|rd|th)(?: power)?\b", r" ** \1"),
    (r"\bsquared\b|\u00b2", " ** 2"),
    (r"\bcubed\b|\u00b3", " ** 3"),
    (r"\b(?:plus|added to)\b", " + "),
    (r"\u2212|\u2013|\b(?:minus|negative|take away)\b", " - "),
    (r"\b(?:modulo|mod)\b", " % "),
    (r" ?(?:%|\bper ?cent\b)(?= ?(?:of|off|tip)\b)", "%"),
    (r"(\d[\d.]*) ?\u03c0", r"(\1 * pi)"),
    (r"\u03c0|\bpi\b", str(math.pi)),
    (r"\$(?=\d)|(?<=\d) dollars?\b|\b(?:raise|raising)\b", ""),
]
_PHRASES = [
    (rf"(?:the )?(?:(?:square root|sqrt)(?: of)? |\u221a ?){_SIGNED}", r"sqrt(\1)"),
    (rf"(?:the )?cube root of {_TERM}", r"(\1 ** (1 / 3))"),
    (rf"^(?:what is |what's )?(?:the )?root of {_SIGNED}", r"sqrt(\1)"),
    (rf"(?:the )?absolute value of {_SIGNED}", r"abs(\1)"),
    (rf"(?:the )?square of {_TERM}", r"((\1) ** 2)"),
    (rf"({_NUMBER})% (?:of|tip on) {_TERM}", r"(\1 / 100 * \2)"),
    (rf"({_NUMBER})% off(?: of)? {_TERM}", r"(\2 * (1 - \1 / 100))"),
    (rf"(?:the )?factorial of ({_ATOM})|({_ATOM}) factorial", r"factorial(\1\2)"),
    (rf"\bhalf of {_TERM}", r"(\1 / 2)"),
    *(
        (rf"\b(?:a|({_NUMBER})) {part}s? of {_TERM}", rf"(\1 * \2 / {size})")
        for part, size in (("third", 3), ("quarter", 4), ("fifth", 5), ("tenth", 10))
    ),
    (r"\( \* ", "("),  # "a third" has no count.
]
_MORE = rf"((?:(?:, and|,| and| \+) {_ATOM})+)"
# These say nothing of precedence, so each must be the whole of the expression.
_WHOLE_PHRASES = [
    (rf"(?:add|adding) {_SIGNED} to {_SIGNED}", r"\1 + \2"),
    (rf"(?:subtract|subtracting|take) {_SIGNED} from {_SIGNED}", r"\2 - \1"),
    (rf"(?:multiply|multiplying|product of) {_SIGNED} (?:by|and|with) {_SIGNED}", r"\1 * \2"),
    (rf"(?:divide|dividing) {_SIGNED} by {_SIGNED}", r"\1 / \2"),
    (rf"many \* does {_SIGNED} go into {_SIGNED}", r"\2 / \1"),
    (rf"remainder (?:when|of) {_SIGNED} (?:is )?/ {_SIGNED}", r"\1 % \2"),
    (rf"(?:percent|percentage|%) of {_SIGNED} is {_SIGNED}", r"\2 / \1 * 100"),
    (rf"{_SIGNED} (?:is what|as a) ?(?:percent|percentage|%) ?of {_SIGNED}", r"\1 / \2 * 100"),
    (rf"percent(?:age)? (?:change|increase) from {_SIGNED} to {_SIGNED}", r"(\2 - \1) / \1 * 100"),
    (rf"(?:increase {_SIGNED} by|{_SIGNED} increased by) ({_NUMBER}) ?(?:%|percent)", r"\1\2 * (1 + \3 / 100)"),
    (rf"(?:decrease|reduce) {_SIGNED} by ({_NUMBER}) ?(?:%|percent)", r"\1 * (1 - \2 / 100)"),
    (rf"(?:left|remaining|remains) after (?:subtracting|taking) {_SIGNED} from {_SIGNED}", r"\2 - \1"),
    (rf"(?:divide|split) {_SIGNED} (?:in |into )?{_SIGNED} (?:equal )?(?:parts|ways)", r"\1 / \2"),
    (rf"(?:double|twice) {_SIGNED}", r"\1 * 2"),
    (rf"difference between {_SIGNED} and {_SIGNED}", r"abs(\1 - \2)"),
]
_NODES = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.Call, ast.Name, ast.Constant, ast.operator, ast.unaryop, ast.Load)
_FUNCTIONS = {"sqrt": [1], "abs": [1], "round": [1, 2], "min": range(1, 999), "max": range(1, 999)}
"""The functions that an expression may have, and how many arguments each takes."""
_WHOLE_EXPRESSION, _SOME_NUMBERS = 0.6, 0.05
"""What each adds to the score of a tool that needs an expression."""


class ExpressionReader(Reader):
    kind = "expression"
    possible_names = ("expression", "formula")
    advice = "Write the whole of it in numbers and signs, such as (2 + 3) * 4."
    is_whole_request = True
    is_distinctive = True

    def find(self, features: Features) -> list[Found]:
        expression = expression_in(features)
        return [Found(expression, 0, len(features.sentence.words))] if expression else []

    def weigh(self, features: Features, count: int, has_subject: bool) -> tuple[float, str]:
        if expression_in(features):
            return _WHOLE_EXPRESSION, "it is arithmetic"
        # One number among other words is more often part of a name than of a sum. Dates do not count.
        dated = covered([*features.days, *find_periods(features.sentence, features.today)])
        return _SOME_NUMBERS if sum(number.start not in dated for number in features.numbers) > 1 else ABSENT, ""

    def result_unit(self, features: Features) -> str:
        return target_unit(_without_filler(_plain(features.text))) if expression_in(features) else ""

    def split_operation(self, text: str) -> tuple[str, Operation] | None:
        found = split_formula(text)
        return None if found and read_expression(text) else found


@per_text
def expression_in(features: Features) -> str | None:
    return read_expression(features.text)


def read_expression(text: str) -> str | None:
    if len(text) > _MAX_CHARS or re.search(r"[\d)] ?!|\d{4}-\d\d-\d\d", text):
        return None  # A factorial must not be taken for an exclamation, nor a date for a subtraction.
    text = _plain(text)
    if conversion := read_conversion(_without_filler(text)):
        return conversion
    if not re.search(r"\d|\u03c0|\bpi\b", text):
        return None
    for pattern, replacement in (*_OPERATORS, *_PHRASES):
        text = " ".join(re.sub(pattern, replacement, text).split())
    text = re.sub(r"factorial\((\d{1,3})\)", _factorial, _without_filler(text))
    if match := re.fullmatch(rf"(?:add|add up|adding|sum|sum of) {_SIGNED}{_MORE}", text):
        text = " + ".join([match[1], *re.findall(_ATOM, match[2])])
    if match := re.fullmatch(rf"(?:average|mean) of {_SIGNED}{_MORE}", text):
        terms = [match[1], *re.findall(_ATOM, match[2])]
        text = f"({' + '.join(terms)}) / {len(terms)}"
    for pattern, replacement in _WHOLE_PHRASES:
        if match := re.fullmatch(pattern, text):
            text = match.expand(replacement)
    if re.fullmatch(_ATOM, text):
        text = text[1:-1] if text.startswith("(") else text
    return text if _is_arithmetic(text) else None


def _plain(text: str) -> str:
    return " ".join(_with_digits(text.replace("\u2019", "'").casefold()).split())


def _factorial(match: re.Match[str]) -> str:
    factors = range(int(match[1]), 1, -1) or [1]
    return f"({' * '.join(map(str, factors))} * 1)"


def _with_digits(text: str) -> str:
    # Inside a call, a comma separates arguments: max(1,234) is not max(1234).
    if re.search(r"[a-z]\(", text):
        return text
    return with_digits(re.sub(r"(?<=\d)-(?=[\d.])", " - ", text))


def _without_filler(text: str) -> str:
    words = list(re.finditer(r"[a-z][a-z']*|\S", text))
    kept = [word for word in words if word[0] not in _FILLER]
    if not kept:
        return ""
    start = kept[0].start()
    return text[start - text[:start].endswith(".") : kept[-1].end()]


def _is_arithmetic(text: str) -> bool:
    if not re.fullmatch(r"[a-z0-9 +\-*/%().,]+", text) or re.search(r"\d% | % ?[-+]|\d%[-+]", text):
        return False  # In "80 + 15% - 2" the sign is not a remainder.
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    return (
        all(isinstance(node, _NODES) for node in nodes)
        and all(len(call.args) in _FUNCTIONS.get(getattr(call.func, "id", ""), ()) for call in calls)
        and sum(isinstance(node, ast.Name) for node in nodes) == len(calls)
        and all(type(node.value) in (int, float) for node in nodes if isinstance(node, ast.Constant))
        and any(isinstance(node, ast.Constant) for node in nodes)
        and any(isinstance(node, ast.BinOp | ast.Call) for node in nodes)
        and not re.search(r"[a-z] \(", text)  # "apollo (13)" is no call.
    )
