"""One reader for each kind of input. It gives every value that the text offers, and None for one that is unclear."""

from datetime import date, timedelta

from taskyard.contract.spelling import squash
from taskyard_router.domains.currency import SIGNS
from taskyard_router.inputs.reader import MONEY, Form
from taskyard_router.inputs.schema import Slot, is_source
from taskyard_router.text.names import find_names, find_places, find_runs
from taskyard_router.text.periods import find_lengths, find_periods, find_recent, length_in_days
from taskyard_router.text.sentence import (
    ARTICLES,
    AUXILIARIES,
    JOINERS,
    PREPOSITIONS,
    PRONOUNS,
    Found,
    covered,
    name_words,
    stem,
    word_set,
)
from taskyard_router.text.vocabulary import Mention, Strength, strongest, with_listed

_GRAMMAR = ARTICLES | AUXILIARIES | JOINERS | PREPOSITIONS | PRONOUNS
_PERIODS = {"yeartodate": "ytd", "thisyear": "ytd", "alltime": "max"}
_ALTERING_WORDS = word_set("% ‰ percent half twice double dozen ¢ cent cents penny pence grand")


def expression(form: Form, slot: Slot) -> list[Found]:
    return [Found(form.clues.expression, 0, len(form.sentence.words))] if form.clues.expression else []


def email(form: Form, slot: Slot) -> list[Found]:
    return form.assign(slot, form.sentence.search(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"))


def url(form: Form, slot: Slot) -> list[Found]:
    return form.assign(slot, form.sentence.search(r"\bhttps?://\S*[^\s.,;!?)\"']"))


def day(form: Form, slot: Slot) -> list[Found]:
    sentence, days = form.sentence, form.clues.days
    if len(form.peers(slot)) == 1:
        return _end_of_range(form, slot)
    if not slot.required and all(sentence.at(each.start) in ("today", "tonight") for each in days):
        form.taken |= covered(days)
        return []  # The tool knows better than the router which day it is at the place in question.
    days = _with_days_between(form, days)
    # For the same reason, a tool whose description says that it takes "tomorrow" is given the word.
    known = name_words(str(slot.schema.get("description", "")))
    written = (sentence.cut(each.start, each.end).casefold() for each in days)
    pairs = zip(days, written, strict=True)
    return form.assign(slot, [Found(w if w in known else _iso(d.value), d.start, d.end) for d, w in pairs])


def _with_days_between(form: Form, days: list[Found]) -> list[Found]:
    """As in "from Friday to Sunday"."""
    if len(days) != 2 or not all(each.value for each in days):
        return days
    first, last = days
    if form.sentence.cut(first.end, last.start).casefold() not in ("to", "through", "until", "till", "-"):
        return days
    inner = range(1, min((last.value - first.value).days, 100))
    return [first, *(Found(first.value + timedelta(n), first.end, last.start) for n in inner), last]


def _end_of_range(form: Form, slot: Slot) -> list[Found]:
    """Two dates are the ends of a range, which days, months or years may give."""
    sentence = form.sentence
    days = [each for each in form.clues.days if each.value]
    periods = [each for each in find_periods(sentence, form.clues.today) if each.start not in covered(days)]
    vague = [each for each in form.clues.days if not each.value and covered(periods).isdisjoint(covered([each]))]
    spans = [*periods, *(Found((each.value, each.value), each.start, each.end) for each in days), *vague]
    recent = [each for each in find_recent(sentence, form.clues.today) if not _is_part_of_a_day(each, days)]
    spans = [*recent, *(each for each in spans if each.end - 1 not in covered(recent))]
    spans = sorted((each for each in spans if each.end - 1 not in form.lengths), key=lambda each: each.start)
    if not spans or (not slot.required and all(sentence.at(each.start) == "today" for each in spans)):
        return []
    first, last = spans[0], spans[-1]
    is_first = is_source(slot, form.profile.slots)
    # With a period as well, as in "3 months of 2024", it is not clear which days are meant.
    if form.lengths or any(each.value is None for each in spans) or len({each.start for each in spans}) > 2:
        return [Found(None, first.start, last.end)] if is_first else []
    if first.value[0] > last.value[1] or sentence.at(last.start - 1) == "of" != sentence.at(first.start - 1):
        return [Found(None, first.start, last.end)] if is_first else []  # "the last week of 2024"
    if first.start == last.start:
        before = sentence.at(first.start - 1)
        is_open = before in ("since", "from", "after") or (slot.required and first.value[0] == last.value[1])
        if (is_open and not is_first) or (before in ("until", "to", "before") and is_first):
            return []
    return [Found(_iso(first.value[0] if is_first else last.value[1]), first.start, last.end)]


def _is_part_of_a_day(span: Found, days: list[Found]) -> bool:
    """As in "Friday last week"."""
    return any(each.start < span.start < each.end and each.end - each.start > 2 for each in days)


def _iso(day: date | None) -> str | None:
    return day.isoformat() if day else None


def choice(form: Form, slot: Slot) -> list[Found]:
    sentence = form.sentence
    options = {squash(stem(str(option).casefold())): option for option in slot.choices}
    lengths = {days: option for option in slot.choices if (days := length_in_days(str(option)))}
    found = []
    for length in find_lengths(sentence) if lengths else ():
        # A longer period would give a wrong number, so the length is left to a range of dates, or asked for.
        same = next((option for days, option in lengths.items() if abs(days - length.value) <= days * 0.02), None)
        if same or slot.required or sum(other.kind == "date" for other in form.profile.slots) != 2:
            found.append(Found(same, length.start, length.end))
    used = covered(found) | form.taken
    for start in range(len(sentence.words)):
        for end in range(min(start + 3, len(sentence.words)), start, -1):
            written = sentence.cut(start, end)
            key = squash(stem(written.casefold()))
            key = _PERIODS.get(key, key) if key not in options else key
            if key in options and written[0].isalnum() and start not in used:
                found.append(Found(options[key], start, end))
                used.update(range(start, end))
    # The value "on" or "a" is more likely to be grammar, unless the tool needs one and there is no other.
    meant = [each for each in found if sentence.cut(each.start, each.end) not in _GRAMMAR]
    found = meant or (found if slot.required else [])
    form.lengths |= covered(found)
    if not found and slot.required and len(slot.choices) == 1:
        return [Found(slot.choices[0], 0, 0)]
    return form.assign(slot, found)


def currency(form: Form, slot: Slot) -> list[Found]:
    found = form.clues.currencies
    peers = form.peers(slot)
    if len(peers) != 1 or len(found) < 2:
        return form.assign(slot, found) if len(peers) != 1 or not found else _lone_currency(form, slot, found[0])
    sentence = form.sentence
    counted = covered(form.clues.numbers)
    with_amount = [
        each
        for each in found
        if each.start - 1 in counted or (sentence.at(each.end - 1) in SIGNS and each.end in counted)
    ]
    if len(with_amount) > 1:
        return [Found(None, each.start, each.end) for each in with_amount]
    one = [each for each in found if sentence.at(each.start - 1) in ("a", "an", "per", "from")]
    unasked = [each for each in found if sentence.at(each.start - 1) not in ("many", "much", "in", "to", "into")]
    source = (with_amount or one or unasked or found)[0]
    return [source] if is_source(slot, form.profile.slots) else [each for each in found if each is not source]


def _lone_currency(form: Form, slot: Slot, found: Found) -> list[Found]:
    is_target = form.sentence.before(found.start) in ("in", "to", "into", "many")
    return [found] if is_target != is_source(slot, form.profile.slots) else []


def subject(form: Form, slot: Slot) -> list[Found]:
    """Values of the vocabulary. A name that it lacks is passed on as written, for the tool to look up."""
    sentence, clues = form.sentence, form.clues
    mentions = clues.mentions(slot.vocabulary) if slot.vocabulary else []
    sure: list[Found] = list(clues.subjects(slot.vocabulary)) if slot.vocabulary else []
    if not form.harmless:
        sure = [each for each in sure if not isinstance(each, Mention) or each.strength > Strength.MISSPELT]
    if slot.kind == "ticker":
        sure += [each for each in clues.listings if covered([each]).isdisjoint(covered(sure))]
    taken = form.taken | covered([*sure, *clues.days, *clues.currencies])
    known = {(mention.start, mention.end): mention for mention in mentions}
    if not form.harmless:
        known = {span: mention for span, mention in known.items() if mention.strength > Strength.MISSPELT}
    cues = slot.vocabulary.cues if slot.vocabulary else form.profile.cues
    names = [known.get((name.start, name.end), name) for name in find_names(sentence, cues, taken, beside=sure)]
    if sure:
        return form.assign(slot, with_listed(sentence, sure, names))
    if slot.kind == "ticker" and form.profile.title.isdisjoint(clues.named):
        # "price of gold" is not that of a company called Gold, unless the text says "stock".
        names = [name for name in names if name in mentions or not name.value.islower()]
    if not names:
        # "target" may be the subject of "target stock price", but "cost" is not that of "what does a share cost".
        doubtful = [each for each in mentions if stem(sentence.at(each.start)) not in form.profile.cues]
        doubtful = [each for each in doubtful if sentence.words[each.start].text != str(each.value).lower()]
        return form.assign(slot, strongest(sentence, doubtful) or _capitals(form, slot)) if form.harmless else []
    marked = [name for name in names if name.start and sentence.words[name.start].text[0].isupper()] or names
    listed = with_listed(sentence, marked[:1], names)
    # Two unknown words may be one name, as "Smith and Wesson" is.
    is_pair = len(listed) == 2 and not any(name in mentions or name.value.isupper() for name in listed)
    return form.assign(slot, listed) if set(marked) <= set(listed) and not is_pair else [Found(None, 0, 0)]


def _capitals(form: Form, slot: Slot) -> list[Found]:
    """A ticker that is also a word, and that the vocabulary lacks: "ON stock"."""
    if slot.kind != "ticker" or form.sentence.text.isupper():
        return []
    return form.sentence.search(r"\b[A-Z]{2,5}(?= (?:stock|shares?)\b(?! (?:market|exchange)))")


def identifier(form: Form, slot: Slot) -> list[Found]:
    words = enumerate(form.sentence.words)
    found = form.free([Found(word.text, i, i + 1) for i, word in words if any(map(str.isdigit, word.text))])
    labelled = [each for each in found if form.is_labelled(slot, each)]
    if labelled:
        return with_listed(form.sentence, labelled, [each for each in found if _is_like(each, labelled[0])])
    if any(other.kind == "number" for other in form.profile.slots) or not slot.required:
        found = [each for each in found if each.start not in covered(form.clues.numbers)]
    return form.assign(slot, found) if found or not slot.required else _word_after_label(form, slot)


def _word_after_label(form: Form, slot: Slot) -> list[Found]:
    """A code with no digit, as in "coupon SUMMER"."""
    words = enumerate(form.sentence.words)
    codes = [Found(word.text, i, i + 1) for i, word in words if word.text.isupper() and word.names_something]
    return [code for code in form.free(codes) if form.is_labelled(slot, code)]


def _is_like(one: Found, other: Found) -> bool:
    return bool(one.value[0].isdigit() == other.value[0].isdigit())


def number(form: Form, slot: Slot) -> list[Found]:
    sentence = form.sentence
    found = form.free(form.clues.numbers)
    labelled = [each for each in found if form.is_labelled(slot, each)]
    is_amount = not MONEY.isdisjoint(name_words(slot.name))
    if not form.peers(slot):
        if not (slot.required or is_amount):
            return labelled or [each for each in found if sentence.at(each.start - 1) in ("top", "first")]
        # "2 * 50", "half of 50", "50%" and "50m" are not the number that is written.
        stray = (i for i, word in enumerate(sentence.words) if i not in form.taken and _alters_a_number(word.lower))
        if not covered(found).issuperset(stray):
            return [Found(None, 0, 0)]
        return [Found(None, 0, 0)] if is_amount and _is_foreign(form) else found
    return form.assign(slot, found)


def _is_foreign(form: Form) -> bool:
    """A tool whose examples are in dollars, and which takes no currency, must not be given euros as dollars."""
    known = form.profile.currencies
    if not known or form.profile.takes("currency"):
        return False
    return any(each.value not in known for each in form.clues.currencies)


def _alters_a_number(word: str) -> bool:
    return word[0].isdigit() or word in _ALTERING_WORDS


def zone(form: Form, slot: Slot) -> list[Found]:
    written = form.sentence.search(r"(?i)\b(?:utc|gmt) ?(?:[+-] ?\d[\d:]*)?(?<! )(?!\w)|\b[a-z]+(?:/[a-z][\w+-]+)+")
    return form.assign(slot, written) or place(form, slot)


def place(form: Form, slot: Slot) -> list[Found]:
    taken = form.taken | covered(form.clues.days)
    if form.peers(slot):
        return form.assign(slot, find_runs(form.sentence, form.profile.cues, taken))
    return find_places(form.sentence, form.profile.cues, taken)
