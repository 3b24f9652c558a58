"""Finds the parts of a request that a call would drop: those that no value took, and no word of the tool explains."""

import re
from collections.abc import Iterator
from typing import Any

from taskyard.contract.manifest import Manifest
from taskyard.contract.shapes import properties_of
from taskyard_planner.model.grounding import aliases, units
from taskyard_planner.model.grounding.values import Request, Span, form_of, is_default
from taskyard_planner.model.grounding.words import NEGATIONS, Word, stems_of, word_set, words_of

_DEEDS = word_set(
    "add alert approve archive assign back block book buy call cancel change charge clear close compare convert copy "
    "create delete deploy disable download draft drop edit email enable erase explain export forward grant install "
    "invite kill lock mail merge message move notify open order pay plot post print publish purchase reboot refund "
    "reject remind remove rename renew reply reserve reset restart restore revoke save scale schedule sell send set "
    "share ship start stop submit subscribe summarise summarize text transfer translate turn unlock update upload "
    "wipe write"
)
_BEFORE_A_DEED = word_set("and then also please to you i we or but now")
_SAME_DEED = [
    stems_of(verbs)
    for verbs in (
        "create add make generate draft write plot draw",
        "change edit update modify move reschedule",
        "buy order purchase",
        "book reserve",
        "delete remove erase",
    )
]
_NO_QUALIFIER = re.compile(r"(?:not|no) (?:exceeding|more than|less than|later than|sure)\b", re.IGNORECASE)
"""A limit, whose number is checked as any other is, or a turn of phrase."""
_QUALIFIERS = NEGATIONS | word_set("only")
_CONDITIONS = word_set("if when once until after before while provided")
_INQUIRIES = word_set(
    "what which who why how where did does has had was were should shall might check see show tell find look know"
)
_ASKS = re.compile(r"\W*(?:is|are|have|(?:can|could|may|must|do|will|would) (?:i|we))\b", re.IGNORECASE)
_CONDITION = re.compile(r"\b(?:if|assuming|provided that|as long as|in case)\b(?:[^,;.?!]|[.,](?=\d))*", re.IGNORECASE)
_NO_CONDITION = re.compile(
    r"(?:(?<=check )|(?<=see )|(?<=know )|(?<=tell me )|(?<=find out )|(?<=determine )|(?<=verify )|(?<=predict ))if\b"
    r"|if (?:possible|any|available|you can)(?! \w)",
    re.IGNORECASE,
)
"""An "if" that means "whether", or that is only polite."""
_RULES_NOTHING_OUT = re.compile(
    r"(?<=\bor )not(?! \w)|(?<=\bI )(?:don|can)['\u2019]t (?:know|remember|recall)\b", re.IGNORECASE
)
_EXAMPLES = re.compile(r"\b(?:e\.g|such as|for example|for instance|like)\b", re.IGNORECASE)
_CODED = re.compile(r"(?<![\w.])[0-9]+(?:[:=]| (?:=|for|means|represents|indicates) )[^,;.()]+")
_OPERANDS = word_set("numbers integers values points vectors strings lists arrays sets matrices samples groups dates")
_WANTED = re.compile(
    r"\W*(?:what(?:'s| is| are)|calculate|compute|determine) the ((?:[\w-]+ ){1,3}?)(?:of|for|an?)\b", re.IGNORECASE
)
"""The quantity that is asked for. Asked for the freezing point, a small model takes a tool for the boiling point."""
_VAGUE = word_set(
    "current latest total exact approximate estimated expected overall best value details list number amount result "
    "resulting resultant predicted projected possible potential likely required needed detailed main key name names"
)
_MOST_CHOICES = 500
_POWER_OF_A_UNIT = re.compile(r"\b(?:[ck]?m|s|ft)\^$")
_PERIOD = re.compile(
    r"\b(?:next|last|past|previous|coming|this) (?:week(?:end)?|month|quarter|year)s?\b|\bago\b", re.IGNORECASE
)
_CODE = re.compile(r"\S*(?:[^\W_][@_\\]\w|\w\.[^\W\d]{2}|(?<!\w)/\w|://)\S*")
"""An address, a path or a file's name."""
_QUOTED = re.compile(r"(?<!\w)(?:\"[^\"]+\"|'[^']+'|\u201c[^\u201d]+\u201d)(?!\w)")
_JOINER = re.compile(r"\s*(?:,?\s*(?:and|or|vs\.?|versus)|&)\s+", re.IGNORECASE)
_NO_DEED = re.compile(
    r"\bhow (?:much|many|long)\b(?:(?! and | then )[^,;.?!])* to $",
    re.IGNORECASE,
)
_SETS_IT_UP = re.compile(r"set (?:it|this|that) up\b", re.IGNORECASE)
_SCORE = re.compile(r"[0-9](?:/| out of | on a scale of )$")
_GLOSS = re.compile(r"(?P<name>(?:[A-Z][\w&.]* )*[A-Z][\w&.]*) \((?P<gloss>[A-Za-z. ]+)\)")
_COMPANY = word_set("inc corp corporation ltd llc plc co")


def unexplained(request: Request, tool: Manifest) -> list[Word]:
    """Every word that says something, and that neither the input nor the tool's own wording has."""
    known = stems_of(wording(tool))
    own = stems_of(" ".join([*tool.capabilities, tool.description]))
    known.update(*(verbs for verbs in _SAME_DEED if verbs & own))
    left = (word for word in request.words if word.is_content and not request.is_taken(word))
    if tool.is_read_only:
        alike = ({name for name in names if name.isalpha()} for names in aliases.synonyms())
        known.update(*(stems for names in alike if (stems := stems_of(" ".join(names))) & own))
        again = {at for span in _restated(request, tool) for at in range(*span)}
        left = (word for word in left if word.start not in again)
    return [word for word in left if word.stem not in known]


def dropped(request: Request, tool: Manifest, given: dict[str, Any]) -> list[str]:
    """The names, numbers, days, conditions and deeds that are lost. For a tool that could do harm, any word counts."""
    left = unexplained(request, tool)
    spans = [(word.start, word.end) for word in left if not tool.is_read_only or _matters(request, word)]
    spans += [*_numbers(request, tool, given), *_units(request, tool), *_days(request, tool)]
    if wanted := _WANTED.match(request.text):
        within = [word for word in left if wanted.start(1) <= word.start < wanted.end(1)]
        spans += [(word.start, word.end) for word in within if word.lower not in _VAGUE]
    for match in _CONDITION.finditer(request.text):  # In "if it took 20 seconds", it only gives an input.
        if not (tool.is_read_only and _NO_CONDITION.match(request.text, match.start())):
            spans += [match.span()] * request.taken.isdisjoint(range(*match.span()))
    spans += [*_qualifiers(request, tool), *_choices(request, tool, given), *_switches(request, tool, given)]
    for match in (*_CODE.finditer(request.text), *_QUOTED.finditer(request.text)):
        spans += [match.span()] * any(match.start() <= word.start < match.end() for word in left)
    return _phrases(request.text, spans)


def wording(tool: Manifest) -> str:
    """What a tool says of itself. Its examples' values, and those that its schema offers, explain nothing."""
    plain = [word.text for text in tool.examples for word in words_of(text) if word.text.islower()]
    return " ".join([tool.name, *tool.capabilities, tool.description, *plain, *_described(tool.input_schema)])


def _described(schema: Any) -> Iterator[str]:
    waiting = [schema]
    while waiting:
        if isinstance(part := waiting.pop(), list):
            waiting += part
        elif isinstance(part, dict):
            if isinstance(fields := part.get("properties"), dict):
                yield from map(str, fields)
            if isinstance(text := part.get("description"), str):
                yield _CODED.sub("", _EXAMPLES.split(text)[0])
            waiting += part.values()


def _matters(request: Request, word: Word) -> bool:
    """Whether a word is a name or a deed, or is listed beside a value."""
    text, at = request.text, request.words.index(word)
    before = request.words[at - 1] if at else None
    gap = text[before.end : word.start] if before else "."
    opens = bool(re.search(r"[.?!;:\n]", gap))
    if not word.text.islower() and word.text.lower() != word.text and not (opens and word.text.istitle()):
        return True
    if word.lower in _DEEDS and (opens or "," in gap or (before and before.lower in _BEFORE_A_DEED)):
        if _NO_DEED.search(text, 0, word.start) or _SETS_IT_UP.match(text, word.start):
            return False
        # In "plot it, and set the bins to 5", the deed only gives an input.
        return not (before and word.lower == "set" and any(map(request.is_taken, request.words[at : at + 6])))
    beside = [each for each in request.words[max(at - 2, 0) : at + 3] if request.is_value(each)]
    return any(_JOINER.fullmatch(text[min(e.end, word.end) : max(e.start, word.start)]) for e in beside)


def _qualifiers(request: Request, tool: Manifest) -> Iterator[Span]:
    """Negations. For a tool that could do harm, also conditions, and words that ask about its deed and not for it."""
    counted = _QUALIFIERS if tool.is_read_only else _QUALIFIERS | _CONDITIONS | _INQUIRIES
    counted -= {word.lower for word in words_of(" ".join(tool.capabilities))}
    for word in request.words:
        if tool.is_read_only and _RULES_NOTHING_OUT.match(request.text, word.start):
            continue
        asks = not tool.is_read_only and word is request.words[0] and _ASKS.match(request.text)
        if (asks or word.lower in counted) and not (
            request.is_taken(word) or _NO_QUALIFIER.match(request.text, word.start)
        ):
            yield word.start, word.end


def _choices(request: Request, tool: Manifest, given: dict[str, Any]) -> Iterator[Span]:
    """A choice that the request names, of an input that has another."""
    own = stems_of(" ".join([*tool.capabilities, tool.description]))
    for name, field in properties_of(tool.input_schema).items():
        form = form_of(field, tool.input_schema)
        listed = form.get("enum") or form_of(form.get("items"), tool.input_schema).get("enum")
        examples = "".join(_EXAMPLES.split(str(form.get("description", "")))[1:2]).strip(".,: ").partition(". ")[0]
        listed = listed or [each for each in re.split(r",| or ", examples) if each.islower()]
        for choice in listed[:_MOST_CHOICES] if isinstance(listed, list) else ():
            words = words_of(choice) if isinstance(choice, str) else []
            is_unused = name in given or not is_default(choice, field, tool.input_schema)
            is_listed = isinstance(given.get(name), list)
            if is_unused and any(word.is_content and (is_listed or word.stem not in own) for word in words):
                yield from (span for span in request.runs(words) if request.taken.isdisjoint(range(*span)))


def _switches(request: Request, tool: Manifest, given: dict[str, Any]) -> Iterator[Span]:
    """A switch that the request names, and that stays off."""
    own = stems_of(" ".join([*tool.capabilities, tool.description, *given, "include show is with use"]))
    for name, field in properties_of(tool.input_schema).items():
        is_off = name not in given and not is_default(True, field, tool.input_schema)
        if is_off and form_of(field, tool.input_schema).get("type") == "boolean":
            stems = {word.stem for word in words_of(name) if word.is_content} - own
            named = [word for word in request.words if word.stem in stems and not request.is_taken(word)]
            yield from ((word.start, word.end) for word in named if stems == {word.stem for word in named})


def _numbers(request: Request, tool: Manifest, given: dict[str, Any]) -> Iterator[Span]:
    lengths = {len(value) for value in given.values() if isinstance(value, list)}
    own = " ".join(word.lower for word in words_of(wording(tool)))
    for number in request.numbers:
        if not request.taken.isdisjoint(range(number.start, number.end)) and _digits_taken(
            request, number.start, number.end
        ):
            continue
        if _POWER_OF_A_UNIT.search(request.text, 0, number.start):
            continue
        if _is_notation(request, number.start, number.end, own):
            continue
        said, before = (
            request.text[number.start : number.end].lower(),
            request.text[: number.start].lower().split()[-1:],
        )
        after = [word.lower for word in words_of(request.text[number.end : number.end + 40])[:1]]
        # "Type 2 diabetes" and "two points" are the tool's own words, and "the two sides" counts values.
        is_own = any(f" {' '.join(pair)} " in f" {own} " for pair in ([*before, said], [said, *after]) if len(pair) > 1)
        counts = said in ("two", "three") and before in (["the"], ["other"], ["between"], ["these"])
        counts = counts or (tool.is_read_only and said.isalpha() and not _OPERANDS.isdisjoint(after))
        counts = (counts and len(given) >= max(number.values)) or (said.isalpha() and bool(lengths & number.values))
        is_pronoun = tool.is_read_only and said == "one" and before in (["which"], ["this"], ["that"])
        if not (is_own or counts or is_pronoun):
            yield number.start, number.end


def _is_notation(request: Request, start: int, end: int, own: str) -> bool:
    """Whether a number is the top of a rating's scale, or the form of an equation that the tool is made for."""
    before, said = request.text[:start], request.text[start:end]
    if (score := _SCORE.search(before)) and said == "5" and re.search(r"\b(?:ratings?|reviews?|stars)\b", own):
        return score.start() in request.taken
    is_form = re.search(r"[a-z](?:\^|\*\*)$", before) if said == "2" else said == "0" and re.search(r"= ?$", before)
    return bool(is_form) and "quadratic" in own


def _digits_taken(request: Request, start: int, end: int) -> bool:
    """Whether a number's sign and digits are all in values. A text may have taken only some of them."""
    return all(at in request.taken for at in range(start, end) if request.text[at] in "0123456789-\u2212")


def _units(request: Request, tool: Manifest) -> Iterator[Span]:
    """A number's unit, where its input, or else the tool, speaks only of others of that kind."""
    for number in request.numbers:
        about = dict(request.measures).get(number, "")
        unit, start, end = units.after(request.text, number.end) or (None, 0, 0)
        if unit and not request.taken.issuperset(range(start, end)):
            named = ({each for each in units.spoken_of(text) if each.is_like(unit)} for text in (about, wording(tool)))
            if unit not in next(filter(None, named), {unit}):
                yield number.start, end


def _restated(request: Request, tool: Manifest) -> Iterator[Span]:
    """Words that only say again what a value or the tool says."""
    text, taken = request.text, [word for word in request.words if request.is_value(word)]
    for number, _ in request.measures:
        found = units.after(text, number.end)
        if found and (found[0].kind != "money" or found[0] in units.spoken_of(wording(tool))):
            yield found[1:]
    for at, word in enumerate(request.words):
        follows = at and request.is_value(request.words[at - 1])
        if follows and (word.lower in _COMPANY or text[: word.end].endswith("York City")):
            yield word.start, word.end
        if (
            word.lower not in _DEEDS
            and any(word.text == each.text for each in taken)
            and "-" in text[max(word.start - 1, 0) : word.end + 1]
        ):
            yield word.start, word.end
    for match in _GLOSS.finditer(text):  # "C (Carbon)", "Carbon (C)"
        short, long = sorted((match["name"], match["gloss"]), key=len)
        is_short_for = len(short) < 6 and re.match(".*".join(map(re.escape, short.upper())), long.upper())
        if is_short_for and any(match.start() <= word.start < match.end() for word in taken):
            yield match.span()
    for match in re.finditer(r"(?=\b((?:[A-Z][a-z]+ ){0,2}[A-Z][a-z]+),? (?:in )?)", text):  # "Lyon, France"
        if request.taken.issuperset(range(*match.span(1))):
            spans = aliases.spans_of(aliases.regions_of(match[1]), text)
            yield from (span for span in spans if text[match.end(1) : span[0]] in (", ", " ", " in "))
    own = [word for word in words_of(wording(tool)) if word.is_content]
    initials, names = (
        "".join(word.lower[0] for word in words_of(tool.description) if word.is_content),
        {w.lower for w in own},
    )
    yield from ((w.start, w.end) for w in request.words if w.text.isupper() and len(w.text) > 2 and w.lower in initials)
    content = [word for word in request.words if word.is_content]
    for run in (content[at : at + 3] for at in range(len(content) - 2)):  # "Body Mass Index", for a tool that says BMI.
        letters = "".join(word.lower[0] for word in run)
        if letters in names and letters.upper() in wording(tool):
            yield run[0].start, run[-1].end


def _days(request: Request, tool: Manifest) -> Iterator[Span]:
    """Today needs no input."""
    yield from ((d.start, d.end) for d in request.days if d.values != {request.today} and not request.is_taken(d))
    for match in _PERIOD.finditer(request.text):
        if request.taken.isdisjoint(range(*match.span())) and match[0].lower() not in tool.description.lower():
            yield match.span()


def _phrases(text: str, spans: list[Span]) -> list[str]:
    """The text of these spans, with those that touch joined."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and not text[joined[-1][1] : start].strip(" -"):
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return list(dict.fromkeys(text[start:end].rstrip(".,;?!") for start, end in joined))
