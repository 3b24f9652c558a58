"""Finds the words of a request that no input took, and that neither grammar nor the tool's manifest explains."""

from taskyard_router.catalog.phrasings import idiom
from taskyard_router.inputs.reader import FillState, Signature, Slot
from taskyard_router.text.sentence import Found, covered, root, stem
from taskyard_router.text.word_lists import (
    AUXILIARIES,
    CONDITIONS,
    FUNCTION_WORDS,
    NEGATIONS,
    PRONOUNS,
    QUESTION_WORDS,
    REQUEST_VERBS,
    word_set,
)

_NEVER_WORDING = NEGATIONS | CONDITIONS | word_set("$ € £ ¥ ¢ ₹ % < > + *")
_LIGHT_VERBS = word_set("issue make process perform run go take put needs")
_LOOKING = word_set(
    "see view pull bring grab read print work figure hear learn catch compared showing converting receive understand "
    "refer insight insights data specifically associated up-to-date real-time experiencing"
)
_COMPARING = word_set(
    "expensive than more less better worse best higher lower bigger larger cheaper against comparison side"
)
_DIRECTED = word_set("from source origin start since sender due deadline")
"""An input with such a name takes a value after "from" or "by"."""
_LEADING = {word: {"date", "choice"} for word in ("over", "past", "last", "across")}
_LEADING |= {"next": {"number"}, "within": {"number"}, "near": {"place"}}
"""Words that are mere grammar before a value of these kinds."""


def left_over(state: FillState) -> list[Found]:
    """Each stretch of such words. Two that only grammar parts are given as one."""
    sentence, tool = state.sentence, state.tool
    taken, firm = state.taken | _idioms(state), _firm(state)
    # The words around a search's topic ask for the search, though a day or a number among them would be lost.
    is_search = any(state.found[slot.name] for slot in tool.slots if slot.kind == "query")
    found: list[Found] = []
    for index in range(len(sentence.words)):
        if index in taken or (index not in firm and (is_search or _is_explained(state, index))):
            continue
        is_near = found and index - found[-1].end < 4 and state.taken.isdisjoint(range(found[-1].end, index))
        start = found.pop().start if is_near else index
        found.append(Found(None, start, index + 1))
    return [Found(sentence.cut(each.start, each.end), each.start, each.end) for each in found]


def _idioms(state: FillState) -> set[int]:
    """The days, numbers and negations that change nothing: today, and phrases that an example has, like "52 week"."""
    sentence, features, idioms = state.sentence, state.features, state.tool.idioms
    pairs = [Found(None, index, index + size) for index in range(len(sentence.words)) for size in (1, 2) if idioms]
    today = [each for each in features.days if each.value == features.today and state.harmless]
    return covered([*today, *(e for e in (*features.days, *pairs) if idiom(sentence, e.start, e.end) in idioms)])


def _firm(state: FillState) -> set[int]:
    """The words that only an input can account for, whatever the manifest says."""
    sentence, features, tool = state.sentence, state.features, state.tool
    days = [each for each in features.days if state.taken.isdisjoint(covered([each]))]
    firm = covered([*days, *(each for each in features.numbers if sentence.at(each.start) != "one"), *features.quoted])
    if tool.takes("date"):  # "At the end of 2024" is not all of that year.
        firm |= covered(sentence.search(r"(?i)(?<=\b(?:at|by|in|on) the )(?:start|beginning|middle|end)(?= of\b)"))
    # What is listed with a subject is one too, though an example may have the word: "price of AAPL and gold".
    for last in (each for slot in tool.slots if slot.reader.preposition for each in state.found[slot.name][-1:]):
        beside = Found(None, last.end + 1, last.end + 2)
        is_output = root(sentence.at(beside.start)) in map(root, tool.outputs)
        if sentence.is_listed(last, beside) and sentence.at(beside.end) in ".?!" and not is_output:
            firm |= {beside.start} & sentence.content
    for index, word in enumerate(sentence.words if tool.takes("text") else ()):
        # A common word is a name where it stands as one: "play Help", "who is on call for search".
        is_noun = word.lower in REQUEST_VERBS | _LOOKING | _LIGHT_VERBS and sentence.before(index) in (
            "for",
            "of",
            "in",
        )
        is_titled = word.text.istitle() and word.lower in FUNCTION_WORDS - PRONOUNS and sentence.at(index - 1).isalpha()
        if (is_noun or (is_titled and not sentence.text.istitle())) and not tool.knows(word.lower):
            firm.add(index)
    verb = state.verb if state.harmless and not tool.takes("query", "prose") else None
    if verb is not None and stem(sentence.at(verb)) not in tool.actions | tool.openers | tool.title | _LIGHT_VERBS:
        firm.add(verb)
    firm |= covered(each for each in features.formats if state.taken.isdisjoint(covered([each])))
    return firm | _turning(state) | _reversing(state)


def _reversing(state: FillState) -> set[int]:
    """The words that give a deed another direction than its examples do: "take OPS-12 from Dana"."""
    tool, start = state.tool, state.features.start
    if not tool.acts:
        return set()
    ways = ((slot, state.direction(each)) for slot in tool.slots for each in state.found[slot.name])
    found = {way.start for slot, way in ways if way and not _is_usual(tool, slot, way.value)}
    return found | {start} if state.sentence.at(start) == "take" and not tool.knows("take") else found


def _is_usual(tool: Signature, slot: Slot, direction: str) -> bool:
    """Whether an input's value may follow "to", "from", "off" or "by". The examples of another input do not count."""
    if direction in slot.phrasing.directions:
        return True
    if direction == "to":
        return "from" not in slot.phrasing.directions
    is_a_start = direction == "from" and slot.kind in ("date", "date-time")
    return is_a_start or bool(slot.labels & _DIRECTED) or (not tool.examples and tool.knows(direction))


def _turning(state: FillState) -> set[int]:
    """The small words that turn a look-up into another, if no example has them: "what will it be"."""
    sentence, tool = state.sentence, state.tool
    if tool.acts or not tool.examples or tool.takes("query"):
        return set()
    # A tool that says how things are does not say when or why they came about.
    found = covered(sentence.search(r"(?i)\bwill\b(?! you)|^(?:when|why)(?= (?:did|was|were)\b)"))
    return {index for index in found if sentence.at(index) not in tool.example_words}


def _is_explained(state: FillState, index: int) -> bool:
    sentence, tool = state.sentence, state.tool
    word, before, after = sentence.at(index), sentence.at(index - 1), sentence.at(index + 1)
    if word == "if" and state.harmless:  # "tell me if it rains" has no condition.
        return before in ("me", "us", "know", "check", "see", "wondering", "out")
    if word in _NEVER_WORDING or (word == "when" and index > 1 and after not in AUXILIARIES):
        return False
    # A word that only an input's schema has asks for that input, so it must have a value.
    owners = [slot for slot in tool.slots if root(word) in tool.input_wording.get(slot.name, ())]
    is_answered = not owners or any(slot.required or state.found[slot.name] for slot in owners)
    if (len(word) == 1 and not word.isalnum()) or (tool.knows(word) and is_answered and not word.isdigit()):
        return True
    ahead = {s.kind for s in tool.slots if word in _LEADING for f in state.found[s.name] if 0 < f.start - index < 4}
    if ahead & _LEADING.get(word, set()) or (word == "but" and index + 1 in state.taken) or word in _LIGHT_VERBS:
        return True
    is_addressed = index == 0 and after in (",", "!") and sentence.at(2) in QUESTION_WORDS | AUXILIARIES
    if is_addressed and not tool.acts and not state.features.encoder.is_word(word):  # "Olly, what is ..."
        return True
    if not state.harmless or (tool.acts and not tool.takes("query")):
        return word in FUNCTION_WORDS
    if word in ("up", "out"):
        return not {before, sentence.at(index - 2)}.isdisjoint(REQUEST_VERBS | _LOOKING)
    if word in ("all", "everything", "each", "every"):  # Unless a boolean decides what is left out.
        flags = [slot for slot in tool.slots if slot.kind == "boolean"]
        return not any(slot.schema.get("default") or slot.labels & {"all", "include"} for slot in flags)
    # With several subjects, each one's figures answer a comparison.
    compares = word in _COMPARING or (word.endswith(("er", "est")) and any(tool.knows(word[:-n]) for n in (2, 3, 4)))
    has_several = any(len(state.found[slot.name]) > 1 for slot in tool.slots if slot.reader.preposition)
    return word in FUNCTION_WORDS or word in _LOOKING or (compares and has_several)
