"""Learns from a tool's manifest which words ask for it, and where its examples put each input's value."""

from collections import Counter
from collections.abc import Iterable, Sequence

from taskyard_router.inputs.choices import flag_labels
from taskyard_router.inputs.dates import is_timed
from taskyard_router.inputs.reader import FillState, Signature
from taskyard_router.readers import read_inputs
from taskyard_router.text.deeds import is_deed_verb, ordered_deed
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, Sentence, Word, covered, name_words, root, shape, stem
from taskyard_router.text.word_lists import (
    ARTICLES,
    AUXILIARIES,
    NEGATIONS,
    PREPOSITIONS,
    PRONOUNS,
    REQUEST_VERBS,
    STOP_WORDS,
)

_SYNONYMS = (("create", "new", "add", "make"), ("delete", "remove"), ("book", "reserve"), ("reserve", "book"))
"""A tool that has the first of these verbs may be asked for with any of them."""


def learn(tool: Signature, descriptions: Sequence[str], examples: Sequence[Features]) -> None:
    """Set the tool's wording and its inputs' phrasings.

    Examples do not mark their values. So they are first read with only the words that surely are none: those that
    the manifest declares, those that open an example, and those that recur. What then fills no input is wording.
    """
    declared = _declared(tool, descriptions)
    verbs = {each.first_word for each in examples if _opens_with_a_verb(tool, each)}
    counts = Counter(word for each in examples for word in {w.lower for w in _plain(each.sentence.words)})
    recurring = {word for word, count in counts.items() if count > 1}
    summaries = [Sentence(text.partition(". ")[0]) for text in descriptions]
    tool.cues = _content([*tool.title, *verbs, *recurring, *(w.lower for each in summaries for w in each.words)])
    if tool.takes("query"):  # Its examples' other words are topics, and so are most of its description's.
        leading = (word for each in examples for word in _before_the_topic(each.sentence))
        tool.cues = _content([*tool.title, *leading, *recurring]) | (
            _content(counts) & _content(w.lower for each in summaries for w in each.words)
        )
    states = []
    tool.wording = frozenset(map(root, declared | verbs | recurring))
    # An example with fewer names is easier to read, and shows how to read the others.
    for example in sorted(examples, key=lambda each: len(FillState(tool, each, harmless=True).runs())):
        # A value may recur too, so a word that does is wording only if the example can do without it.
        for more in (recurring | _predicate(example), _predicate(example)):
            tool.wording = frozenset(map(root, declared | verbs | more))
            state = read_inputs(FillState(tool, example, harmless=True, is_example=True))
            if all(state.found[slot.name] for slot in tool.slots if slot.required and slot.kind == "text"):
                break
        states.append(state)
        _note_phrasings(state)
    left = [word for state in states for word in _wording_of(state)]
    tool.wording = frozenset(map(root, {*declared, *left}))
    general = {
        root(word) for word in (*left, *name_words(" ".join(descriptions)[:2000]), *name_words(" ".join(tool.outputs)))
    }
    tool.input_wording = {s.name: frozenset(map(root, s.labels | s.described)) - general for s in tool.slots}
    tool.idioms = frozenset(idiom for state in states for idiom in _idioms(state))
    if not tool.takes("query"):
        tool.cues = _content([*tool.title, *left, *(word.lower for each in summaries for word in each.words)])
    commands = [*summaries, *(s.sentence for s in states if not s.features.question_word)]
    verb = stem(descriptions[0].partition(" ")[0])
    leads = {verb, *map(_lead, commands)} & (tool.cues | {""})
    tool.actions = frozenset(leads.difference([""], *(slot.labels - {verb} for slot in tool.slots)) or leads - {""})
    tool.openers = frozenset(e.first_word for e in examples if _opens_with_a_verb(tool, e) and not e.question_word)
    tool.acts |= any(is_deed_verb(stem(text.partition(" ")[0].casefold())) for text in descriptions)
    alike = frozenset(word for group in _SYNONYMS if group[0] in tool.title | tool.actions for word in group)
    tool.wording, tool.actions = tool.wording.union(map(root, alike)), tool.actions | alike
    looking = REQUEST_VERBS & {*name_words(descriptions[0]), *(each.at(0) for each in summaries)}
    tool.verbs = tool.actions | looking | (tool.openers - PRONOUNS - ARTICLES)


def _note_phrasings(state: FillState) -> None:
    for slot in state.tool.slots:
        for found in state.found[slot.name] if slot.kind != "query" else ():
            before, after = state.neighbours(found)
            slot.phrasing.before |= set() if found.start - 1 in state.taken else {before} - {"^", ",", "and"}
            slot.phrasing.after |= set() if found.end in state.taken else {after} - {"$", ",", "and"}
            slot.phrasing.directions |= {way.value} if (way := state.direction(found)) else set()
            slot.phrasing.values += [found.value] if isinstance(found.value, str) and found.value.strip() else []


def _declared(tool: Signature, descriptions: Sequence[str]) -> set[str]:
    """The words of the name, descriptions and schemas, less those that stand for a value of some input."""
    words = {word for text in descriptions for word in name_words(text[:2000])}
    words |= {word for name in tool.outputs for word in name_words(name)}
    for slot in tool.slots:
        # What describes a boolean or an enum may well be a way to ask for one of its values.
        words |= slot.reader.wording | slot.labels | (set() if slot.kind in ("boolean", "choice") else slot.described)
        words |= {"including", "too"} if slot.kind == "boolean" and "include" in slot.labels else set()
    values = {
        w
        for slot in tool.slots
        if slot.is_free_text or slot.kind == "place"
        for v in slot.samples
        for w in name_words(v)
    }
    values |= {label for slot in tool.slots if slot.kind == "boolean" for label in flag_labels(slot)}
    return words - (
        values - tool.title - {label for slot in tool.slots if slot.kind != "boolean" for label in slot.labels}
    )


def _opens_with_a_verb(tool: Signature, example: Features) -> bool:
    """Whether the first word asks for the tool. In "oslo weather" and "payments logs" it is a value."""
    sentence = example.sentence
    is_terse = stem(sentence.at(1)) in tool.title and not sentence.at(2).isalnum()
    return ordered_deed(example) is not None or (
        not is_terse and sentence.at(0).isalpha() and not sentence.words[0].text.isupper()
    )


def _predicate(example: Features) -> set[str]:
    """The word that a question asks of its subject: "healthy" in "is payments healthy?"."""
    sentence = example.sentence
    words = _plain(sentence.words)
    asks = any(sentence.at(index) in AUXILIARIES for index in (0, 1)) and len(words) > 2
    return {words[-1].lower} if asks and words[-2].is_content and words[-2].end + 1 == words[-1].start else set()


def _before_the_topic(sentence: Sentence) -> list[str]:
    link = next((i for i, word in enumerate(sentence.words) if word.lower in PREPOSITIONS or word.text in ':"'), 0)
    return [word.lower for word in _plain(sentence.words[:link])] if link <= 2 else []


def _wording_of(state: FillState) -> list[str]:
    """The words of an example that give no input, and are not likely to be a value that was missed."""
    sentence, tool = state.sentence, state.tool
    gone = state.taken | covered([*state.features.days, *state.features.numbers])
    # In "list resolved incidents", the adjective may set a boolean or an enum in a way that cannot be learnt.
    is_open = any(s.kind in ("boolean", "choice") and not (state.found[s.name] or is_timed(s)) for s in tool.slots)
    words = []
    for index, word in enumerate(sentence.words):
        is_adjective = index and (word.lower.endswith("ed") or stem(sentence.at(index + 1)) in tool.title)
        is_name = index and shape(word.text) != "word" and (word.text.istitle() or shape(word.text) != "name")
        if (
            index not in gone
            and not (is_name and tool.takes("text", "place"))
            and not (is_open and is_adjective and word.is_content)
        ):
            words += [word.lower, *(word.lower.split("-") if word.lower[0].isalpha() else ())]
    return words


def _idioms(state: FillState) -> list[str]:
    sentence, features = state.sentence, state.features
    found = [*features.days, *(Found(None, each.start, each.end + 1) for each in features.numbers)]
    if not state.tool.takes("boolean", "choice"):
        found += [Found(None, each.start, each.end + 1) for each in sentence.select(lambda w: w.lower in NEGATIONS)]
    return [idiom(sentence, each.start, each.end) for each in found if each.start not in state.taken]


def idiom(sentence: Sentence, start: int, end: int) -> str:
    return " ".join(stem(sentence.at(index)) for index in range(start, end)).replace("-", " ")


def _lead(sentence: Sentence) -> str:
    return next((stem(word.lower) for word in sentence.words if word.is_content), "")


def _plain(words: Sequence[Word]) -> list[Word]:
    """The words that are not written as names or codes."""
    return [
        w
        for w in words
        if w.text[0].isalpha()
        and (shape(w.text) == "word" or not w.start or not w.text.istitle())
        and shape(w.text) in ("word", "name")
    ]


def _content(words: Iterable[str]) -> frozenset[str]:
    return frozenset(stem(word) for word in words if word[:1].isalpha() and word not in STOP_WORDS)
