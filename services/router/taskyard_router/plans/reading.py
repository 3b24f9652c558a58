"""Reads one request: chooses its capability by nearness and by which one accounts for its words, and fills it."""

from dataclasses import dataclass, replace
from datetime import date

from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import Candidate, Choice
from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.plans.filling import Filled, fill
from taskyard_router.ranking.choosing import SURE, Scored, score_all
from taskyard_router.ranking.guard import doubt, objection
from taskyard_router.text.deeds import ordered_deed, reported_deed
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import covered, name_words, root, shape, stem
from taskyard_router.text.word_lists import NEGATIONS

_MAX_CANDIDATES = 5
_RIVALS = 4
_CLOSE = 0.15
"""A capability this far behind the nearest needs no word of its own to be chosen for accounting for the text."""
_TIE = 0.03
_VERY_NEAR = 0.6


@dataclass(frozen=True)
class Match:
    """The capability that a text asks for, and those of its tools that the text may run."""

    profile: Profile | None
    """None if nothing matches and there is no default."""
    tools: tuple[Manifest, ...]
    choice: Choice
    score: float = 0.0

    @property
    def is_specific(self) -> bool:
        """False for the default, which takes any text."""
        return self.profile is not None and not self.profile.is_default

    @property
    def is_harmless(self) -> bool:
        return all(map(is_harmless, self.tools))


@dataclass(frozen=True)
class Part:
    """One request of a text, with the capability that it asks for and that capability's inputs."""

    features: Features
    match: Match
    filled: Filled
    stage: int = 0
    """It runs once the parts of the stage before have succeeded. Each "then" starts a stage."""
    doubt: str = ""
    """Why the choice of capability must be confirmed."""
    refusal: str = ""
    """Why nothing can be offered for it, if so."""

    @property
    def is_search(self) -> bool:
        return self.match.profile is None or self.match.profile.takes("query")

    @property
    def is_sure(self) -> bool:
        """Whether it needs no model and no yes. A search takes any words, so it must be near its examples too."""
        is_chosen = self.match.is_specific and not (self.doubt or self.refusal or self.filled.too_many)
        return is_chosen and self.filled.is_complete and (not self.is_search or self.match.score >= SURE)

    @property
    def is_one_value(self) -> bool:
        """Whether all of it is one input, as a sum is."""
        slots = self.match.profile.slots if self.match.profile else ()
        return any(slot.reader.is_whole_request and slot.name in self.filled.inputs[0] for slot in slots)

    @property
    def own_words(self) -> set[str]:
        """The stems of the content words that give no input."""
        sentence = self.features.sentence
        return {stem(sentence.at(index)) for index in sentence.content - self.filled.taken}


def read_part(index: Index, text: str, today: date) -> Part:
    features = Features(text, index.encoder, today)
    scored = score_all(index, features)
    candidates = [Candidate(capability=s.profile.name, score=round(s.score, 3)) for s in scored[:_MAX_CANDIDATES]]

    def read(each: Scored, reason: str) -> Part:
        choice = Choice(reason=", and ".join([reason, *each.reasons]) + ".", candidates=candidates)
        return _read_for(index, features, each, choice)

    best = None
    if scored and scored[0].is_near:
        best = read(scored[0], f"The text is nearest to the examples of {scored[0].profile.name}")
    if not (best and best.is_sure and not best.is_search and best.match.is_harmless):
        rivals = [read(each, f"{each.profile.name} accounts for the text") for each in _rivals(features, scored, best)]
        best = _best_account(best, rivals)
    verb = ordered_deed(features, index.deeds)
    if best is None or (verb is None and not best.match.is_harmless and _is_a_topic(best)):
        choice = Choice(reason="Nothing in the catalog is near enough, so the default.", candidates=candidates)
        if (default := index.default) is None:
            return Part(
                features, Match(None, (), Choice(reason="Nothing is near.", candidates=candidates)), Filled([{}])
            )
        tools = tuple(tool for tool in default.tools if tool.text == "default" or is_harmless(tool))
        best = Part(features, Match(default, tools, choice), fill(default, features, harmless=True))
    if verb is not None and _cannot_do(best, verb):
        return replace(best, refusal=f"No tool here can do “{text[:100]}”. To look it up, start with “search for”.")
    return best


def _read_for(index: Index, features: Features, scored: Scored, choice: Choice) -> Part:
    profile = scored.profile
    why = None if profile.is_harmless else objection(profile, features)
    tools = tuple(tool for tool in profile.tools if not why or is_harmless(tool) or tool.text == "default")
    tools += tuple(index.topic_fallbacks(profile)) if tools and features.frame in profile.frames else ()
    match = Match(profile, tools or profile.tools, choice, scored.score)
    filled = fill(profile, features, harmless=match.is_harmless)
    if not filled.is_accounted_for:  # A yes to a doubtful reading runs a harmless tool, if there is one.
        match = replace(match, tools=tuple(filter(is_harmless, tools)) or match.tools)
    refusal = "" if tools else f"The nearest tool is {' '.join(name_words(profile.name))}, but {why}."
    # Any name could be a place or a person, so a name alone asks for no tool: "and in Paris?".
    given = [slot for slot in profile.slots if slot.name in filled.inputs[0] and not slot.vocabulary]
    own_words = features.sentence.content - filled.taken - covered(filled.unused) or profile.cues & features.stems
    is_asked = scored.reasons or own_words or any(s.reader.is_evident for s in given)
    is_asked = is_asked or features.first_word in profile.openers
    is_asked = is_asked or not filled.given or (scored.score >= _VERY_NEAR and bool(features.question_word))
    unasked = "" if is_asked else "No word says which tool is meant."
    return Part(features, match, filled, doubt=doubt(profile, features, filled.taken) or unasked, refusal=refusal)


def _rivals(features: Features, scored: list[Scored], best: Part | None) -> list[Scored]:
    """The other capabilities that are worth reading the text for: those that it mentions, and those that are close."""
    is_search, opener = best is None or best.is_search, features.first_word
    shapes = {shape(word.text) for word in features.sentence.words[:100]}

    def is_mentioned(profile: Profile) -> bool:
        choices = {stem(str(choice).casefold()) for slot in profile.slots for choice in slot.choices}
        needed = {each for s in profile.slots if s.required for each in (s.kind, *map(shape, s.phrasing.values[:3]))}
        has_address = bool(needed & shapes & {"email", "url", "path", "handle"})
        return has_address or not features.content.isdisjoint(profile.cues | choices)

    rivals = [
        each
        for each in scored[best is not None :]
        if not each.profile.takes("query") and not (is_search and each.profile.vocabularies)
        if is_mentioned(each.profile) or (not is_search and each.score > scored[0].score - _CLOSE)
    ]
    return sorted(rivals, key=lambda each: opener not in each.profile.actions)[:_RIVALS]


def _best_account(nearest: Part | None, rivals: list[Part]) -> Part | None:
    """The nearest capability, unless another accounts for the text better."""
    sure = [part for part in rivals if part.is_sure and (part.filled.given or len(part.own_words) > 1)]
    sure.sort(key=lambda part: -part.match.score)
    if nearest and nearest.is_sure and not nearest.is_search:
        is_tied = any(part.match.score > nearest.match.score - _TIE for part in sure)
        return replace(nearest, doubt="More than one tool fits.") if is_tied else nearest
    if better := next((part for part in sure if nearest is None or _beats(part, nearest)), None):
        return better
    is_open = nearest is None or nearest.is_search or bool(nearest.refusal)
    # An order goes to the tool whose verb it has, even if that reading must be asked about.
    ordered = [part for part in rivals if not (part.refusal or part.match.is_harmless) and _is_ordered(part)]
    if ordered and (is_open or (nearest and not _has_its_verb(nearest))):
        return ordered[0]
    if nearest is None or is_open:
        # A question that is near a deed is more likely for the look-up that it names.
        named = (part for part in rivals if part.match.is_harmless and part.filled.given and _is_named(part))
        return next(named, nearest) if nearest and nearest.refusal and nearest.features.question_word else nearest
    others = (part for part in rivals if part.filled.given and not part.refusal)
    return min([nearest, *others], key=lambda part: _gaps(part) if part is nearest else 2 * _gaps(part) + 0.5)


def _beats(sure: Part, nearest: Part) -> bool:
    if nearest.is_search:
        return not nearest.is_sure or sure.match.score > nearest.match.score - _CLOSE
    if not (nearest.refusal or nearest.doubt or nearest.filled.guessed or nearest.filled.unused):  # It lacks an input.
        return sure.filled.given > nearest.filled.given
    # It must not take the nearest tool's name for a value: "set an alarm" is no reminder of "an alarm".
    title = nearest.match.profile.title if nearest.match.profile else frozenset()
    return bool(nearest.refusal) or not (title & nearest.own_words - sure.own_words and _has_its_verb(nearest))


def _gaps(part: Part) -> int:
    filled = part.filled
    return len(covered(filled.unused) & part.features.sentence.content) + len(filled.guessed) + len(filled.to_ask)


def _actions(part: Part) -> frozenset[str]:
    return part.match.profile.actions if part.match.profile else frozenset()


def _has_its_verb(part: Part) -> bool:
    return part.features.first_word in _actions(part)


def _is_named(part: Part) -> bool:
    return part.match.profile is not None and part.match.profile.title <= part.features.stems


def _is_ordered(part: Part) -> bool:
    return _has_its_verb(part) and ordered_deed(part.features, _actions(part)) is not None


def _is_a_topic(part: Part) -> bool:
    """Whether it only talks of a deed, and gives none of its values: "what is your refund policy"."""
    slots = [s for s in (part.match.profile.slots if part.match.profile else ()) if s.name in part.filled.inputs[0]]
    has_value = any(not slot.is_free_text or part.filled.is_accounted_for for slot in slots)
    is_an_order = not NEGATIONS.isdisjoint(map(part.features.sentence.at, (0, 1)))  # "don't restart it"
    verbs = part.match.profile.action_roots if part.match.profile else frozenset()
    if (at := reported_deed(part.features, verbs)) is not None and root(part.features.sentence.at(at)) in verbs:
        return False  # "We restarted it" is nothing to search the web for.
    return not (has_value or is_an_order) and bool(part.refusal or (part.filled.unused and not _has_its_verb(part)))


def _cannot_do(part: Part, verb: int) -> bool:
    """Whether the tool only searches or looks up, and nothing in its manifest has the deed that is ordered."""
    profile, word = part.match.profile, part.features.sentence.at(verb)
    if profile is None or not part.match.is_harmless or stem(word) in profile.cues | profile.actions:
        return False
    if part.is_search:
        return not any(example.casefold().startswith(f"{word} ") for example in profile.examples)
    is_unrelated = not part.filled.given or profile.cues.isdisjoint(part.features.content)
    return is_unrelated and verb in covered(part.filled.unused)
