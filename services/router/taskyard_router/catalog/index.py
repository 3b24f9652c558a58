"""What the router has learnt from one version of the catalog."""

import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from taskyard.contract.manifest import Manifest
from taskyard_embeddings.minilm import Vector, unit
from taskyard_router.catalog.capabilities import Capability, group
from taskyard_router.domains.currency import find_currencies
from taskyard_router.inputs.schema import Kind, Slot, read_slots
from taskyard_router.text.encoders import Encoder
from taskyard_router.text.names import LOCATIVES, find_names
from taskyard_router.text.phrasing import MAX_PHRASE_CHARS, first_word, frame, opening, tidy, wants_a_lesson
from taskyard_router.text.sentence import PREPOSITIONS, QUOTED, Sentence, name_words, stem
from taskyard_router.text.vocabulary import Vocabulary, shortenings, strongest

_MAX_EXAMPLES = 150


def is_harmless(tool: Manifest) -> bool:
    """Whether running it by mistake costs nothing."""
    return tool.risk == "low" and tool.idempotent


@dataclass(frozen=True, eq=False)
class Profile:
    """A capability that text can reach."""

    name: str
    tools: tuple[Manifest, ...]
    slots: tuple[Slot, ...]
    """The inputs of the first tool."""
    vocabularies: tuple[Vocabulary, ...]
    borrowed: tuple[Vocabulary, ...]
    """For the default tool, all the vocabularies. Its examples show when a name in them asks for no other tool."""
    title: frozenset[str]
    """The stems of the words in its name."""
    cues: frozenset[str]
    """The stems of the words that ask for it, as against those that give it an input."""
    words: frozenset[str]
    """The stems of all that its examples and descriptions name."""
    wording: frozenset[str]
    """The stems of all their words, with the common ones."""
    actions: frozenset[str]
    """The stems of the words that its name, descriptions and examples lead with."""
    frames: frozenset[str]
    """How its examples ask about a bare topic, if it takes a query."""
    openings: frozenset[str]
    """How its examples begin."""
    dictates: bool
    """Whether it takes any text, and most of its examples are its name followed by that text."""
    teaches: bool
    """Whether any of its examples wants a lesson."""
    currencies: frozenset[str | None]
    """Those that its examples name."""
    vectors: Vector
    """A row for each example and description, less its subjects and places."""
    centre: Vector

    @property
    def is_default(self) -> bool:
        return any(tool.text == "default" for tool in self.tools)

    def takes(self, *kinds: Kind) -> bool:
        return any(slot.kind in kinds for slot in self.slots)


class Index:
    def __init__(
        self, tools: Sequence[Manifest], encoder: Encoder, encode_phrase: Callable[[str], Vector] | None = None
    ) -> None:
        """`encode_phrase` stands in for the encoder on the catalog's own phrases, so that they can be cached."""
        self.encoder = encoder
        self._encode_phrase = encode_phrase or encoder.encode
        self._vocabularies: dict[bytes, Vocabulary] = {}
        self.for_models = {
            each.name: self._encode_phrase(tidy(" ".join([*name_words(each.name), each.tools[0].description])))
            for each in group(tool for tool in tools if tool.text == "model")
        }
        """The capabilities that only a model may choose."""
        tools = [tool for tool in tools if tool.text in ("match", "default")]
        self.vocabularies = tuple(dict.fromkeys(self._vocabulary(v) for t in tools for v in t.vocabulary.values()))
        # The default comes last, since it reads its examples with the cues of the others.
        capabilities = sorted(group(tools), key=lambda each: any(tool.text == "default" for tool in each.tools))
        self.profiles = []
        for capability in capabilities:
            self.profiles.append(profile := self._learn(capability))
            for vocabulary in profile.vocabularies:
                vocabulary.cues |= profile.cues
        self.frames = {frame for profile in self.profiles for frame in profile.frames}
        self.slips: dict[str, set[str]] = {}
        """The cues of harmless tools, by their near spellings. A short word is near too many others."""
        for cue in {cue for each in self.profiles if _forgives(each) for cue in each.cues if len(cue) > 6}:
            for form in shortenings(cue):
                self.slips.setdefault(form, set()).add(cue)
        self.centres = np.array([profile.centre for profile in self.profiles])
        self.lifted = {
            each for each in self.profiles if each.is_default or each.dictates or any(map(_can_lift, each.slots))
        }
        """Those that can match a text which is far from their examples."""
        defaults = (profile for profile in self.profiles if profile.is_default)
        self.default = max(defaults, key=lambda profile: profile.tools[0].priority, default=None)

    def _learn(self, capability: Capability) -> Profile:
        first = capability.tools[0]
        entries = {name: values for tool in reversed(capability.tools) for name, values in tool.vocabulary.items()}
        slots = read_slots(first.input_schema, {name: self._vocabulary(values) for name, values in entries.items()})
        vocabularies = tuple(dict.fromkeys(slot.vocabulary for slot in slots if slot.vocabulary))
        written = dict.fromkeys(text[:MAX_PHRASE_CHARS] for tool in capability.tools for text in tool.examples)
        examples = [Sentence(text) for text in list(written)[:_MAX_EXAMPLES] if text.strip()]
        borrowed = self.vocabularies if any(tool.text == "default" for tool in capability.tools) else ()
        bare = [_without_subjects(example, vocabularies, borrowed) for example in examples]
        title = " ".join(name_words(capability.name))
        summaries = [title, *(_first_sentence(tool.description) for tool in capability.tools if tool.description)]
        cues = _cues(summaries, bare, slots)
        phrases = [*(without_values(Sentence(example), slots, cues) for example in bare), *summaries]
        vectors = np.stack([self._encode_phrase(text) for text in dict.fromkeys(map(tidy, phrases))])
        takes_topics = not borrowed and [slot.kind for slot in slots if slot.required] == ["query"]
        topical = [example for example in examples if takes_topics and cues.isdisjoint(_stems([example.text]))]
        return Profile(
            name=capability.name,
            tools=capability.tools,
            slots=tuple(slots),
            vocabularies=vocabularies,
            borrowed=borrowed,
            title=frozenset(_stems([title])),
            cues=cues,
            words=frozenset(_stems(phrases)),
            wording=frozenset(stem(word.lower) for phrase in phrases for word in Sentence(phrase).words),
            actions=_actions(title, phrases, slots),
            frames=frozenset(map(frame, topical)) - {""},
            openings=frozenset(map(opening, examples)),
            dictates=[slot.kind for slot in slots if slot.required] == ["text"]
            and 2 * sum(first_word(example) == stem(title) for example in examples) > len(examples),
            teaches=any(map(wants_a_lesson, written)),
            currencies=frozenset(found.value for example in examples for found in find_currencies(example)),
            vectors=vectors,
            centre=unit(vectors.sum(axis=0)),
        )

    def _vocabulary(self, entries: dict[str, list[str]]) -> Vocabulary:
        """Tools that list the same values share one, so that a text is searched for them once."""
        key = msgspec.json.encode(entries)
        if key not in self._vocabularies:
            self._vocabularies[key] = Vocabulary(entries, self.encoder.is_word)
        return self._vocabularies[key]


def _forgives(profile: Profile) -> bool:
    return all(map(is_harmless, profile.tools)) and not profile.takes("query")


def _can_lift(slot: Slot) -> bool:
    return bool(slot.vocabulary) or slot.kind in ("query", "expression", "currency", "ticker", "place", "timezone")


def _first_sentence(description: str) -> str:
    return re.split(r"(?<=[a-z)])\.\s|\n\n", description.strip(), maxsplit=1)[0][:MAX_PHRASE_CHARS]


def _cues(summaries: Sequence[str], examples: Sequence[str], slots: Sequence[Slot]) -> frozenset[str]:
    """An example does not mark its values, so a word is left out if it stands where a value would."""
    title = _stems(summaries[:1])
    # Where any word may be part of a value, one sighting is not enough, unless it opens the request.
    enough = 2 if any(slot.kind in ("query", "text") and not slot.vocabulary for slot in slots) else 1
    marks_values = any(slot.vocabulary for slot in slots)
    counts = Counter(_stems(summaries[1:]))
    values = set()
    for example in map(Sentence, examples):
        link = next((i for i, word in enumerate(example.words) if word.lower in PREPOSITIONS or word.text in ':"'), 0)
        for index, word in enumerate(example.words):
            if not word.names_something or any(map(str.isdigit, word.text)):
                continue
            is_terse = index == 0 and stem(example.at(1)) in title and len(example.words) == 2  # "oslo weather"
            is_placed = example.before(index) in LOCATIVES - {"of"} or is_terse
            if (index and word.text.istitle()) or (is_placed and not marks_values):
                values.add(stem(word.lower))
            else:
                counts[stem(word.lower)] += 2 if index < link <= 2 else 1
    described = _stems(summaries[1:]) if enough == 1 else set()
    return frozenset(title | described | {word for word, count in counts.items() if count >= enough} - values)


def _actions(title: str, phrases: Sequence[str], slots: Sequence[Slot]) -> frozenset[str]:
    """An input's name is no action: "order" in `refund(order_id)`."""
    leads = {stem(word) for word in title.split()[:1]}
    for sentence in map(Sentence, phrases):
        if not opening(sentence):
            leads.update([stem(word.lower) for word in sentence.words if word.names_something][:1])
    return frozenset(leads - {stem(word) for slot in slots for word in name_words(slot.name)} or leads)


def _without_subjects(example: Sentence, own: Sequence[Vocabulary], borrowed: Sequence[Vocabulary]) -> str:
    found = [found for each in own for found in strongest(example, each.find(example))]
    return example.without(
        [*found, *(found for each in borrowed for found in each.subjects(example, each.find(example)))]
    )


def _stems(phrases: Sequence[str]) -> set[str]:
    return {stem(word.lower) for phrase in phrases for word in Sentence(phrase).words if word.names_something}


def without_values(sentence: Sentence, slots: Sequence[Slot], cues: Container[str]) -> str:
    """Less the places and the quotations that the tool would take as inputs."""
    if any(slot.kind == "text" for slot in slots) and (quoted := sentence.search(QUOTED)):
        return sentence.without(quoted)
    if not any(slot.kind in ("place", "timezone") for slot in slots):
        return sentence.text
    names = find_names(sentence, cues, ())
    places = [name for name in names if sentence.before(name.start) in ("in", "for", "at", "near")]
    return sentence.without(places) if places else sentence.text
