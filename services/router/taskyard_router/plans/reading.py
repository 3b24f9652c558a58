"""Reads one request: chooses its capability by nearness and by which one accounts for its words, and fills it."""

from dataclasses import dataclass, replace
from datetime import date

from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import Candidate, Choice
from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.plans.filling import Filled, fill
from taskyard_router.ranking.choosing import SURE, Scored, score_all
from taskyard_router.ranking.guard import objection
from taskyard_router.text.deeds import is_deed_verb, ordered_deed
from taskyard_router.text.features import Features, first_word
from taskyard_router.text.sentence import covered, name_words, shape, stem

_MAX_CANDIDATES = 5
_RIVALS = 4
_CLOSE = 0.15
"""A capability this far behind the nearest needs no word of its own to be chosen for accounting for the text."""
_TIE = 0.03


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
        profile = each.profile
        why = None if profile.is_harmless else objection(profile, features)
        tools = tuple(tool for tool in profile.tools if not why or is_harmless(tool) or tool.text == "default")
        tools += tuple(index.topic_fallbacks(profile)) if tools and features.frame in profile.frames else ()
        choice = Choice(reason=", and ".join([reason, *each.reasons]) + ".", candidates=candidates)
        match = Match(profile, tools or profile.tools, choice, each.score)
        part = Part(features, match, fill(profile, features, harmless=match.is_harmless))
        if not tools:
            return replace(part, refusal=f"The nearest tool is {' '.join(name_words(profile.name))}, but {why}.")
        # A tool may call itself harmless and still be named for a deed, which a question does not ask for.
        if (
            not why
            and is_deed_verb("".join(name_words(profile.name)[:1]))
            and features.question_word
            and not profile.question_words
        ):
            return replace(part, doubt="That is a question, and this tool does something.")
        harmless = tuple(filter(is_harmless, tools))
        if harmless and harmless != tools and not part.filled.is_accounted_for:
            return replace(part, match=replace(match, tools=harmless))
        return part

    best = None
    if scored and scored[0].is_near:
        best = read(scored[0], f"The text is nearest to the examples of {scored[0].profile.name}")
    if not (best and best.is_sure and not best.is_search and best.match.is_harmless):
        rivals = [read(each, f"{each.profile.name} accounts for the text") for each in _rivals(features, scored, best)]
        best = _best_account(best, rivals)
    verb = ordered_deed(features.sentence, index.deeds)
    # Talk of a deed that gives none of its values is a topic like any other: "what is your refund policy".
    if best is None or (verb is None and not best.match.is_harmless and _is_only_near(best)):
        best = _by_default(
            index, features, Choice(reason="Nothing in the catalog is near enough.", candidates=candidates)
        )
    profile = best.match.profile
    if verb is not None and profile and best.match.is_harmless and (best.is_search or not best.filled.given):
        word = features.sentence.at(verb)
        is_known = stem(word) in profile.cues | profile.actions or any(
            e.casefold().startswith(word) for e in profile.examples
        )
        if not is_known and (best.is_search or verb in covered(best.filled.unused)):
            return replace(best, refusal=f"No tool here can do “{text[:100]}”. To look it up, start with “search for”.")
    return best


def _rivals(features: Features, scored: list[Scored], best: Part | None) -> list[Scored]:
    """The other capabilities that are worth reading the text for: those that are close, or whose words it has."""
    is_search = best is None or best.is_search
    opener = first_word(features.sentence)
    rivals = [
        each
        for each in scored[best is not None :]
        if not each.profile.takes("query") and not (is_search and each.profile.vocabularies)
        if _is_mentioned(each.profile, features) or (not is_search and each.score > scored[0].score - _CLOSE)
    ]
    return sorted(rivals, key=lambda each: opener not in each.profile.actions)[:_RIVALS]


def _is_mentioned(profile: Profile, features: Features) -> bool:
    """Whether the text has a word that asks for the tool, one of its choices, or an address that it needs."""
    choices = {stem(str(choice).casefold()) for slot in profile.slots for choice in slot.choices}
    shapes = {shape(word.text) for word in features.sentence.words[:100]}
    return not (profile.cues | choices).isdisjoint(features.content) or any(
        s.required and s.kind in shapes for s in profile.slots
    )


def _best_account(nearest: Part | None, rivals: list[Part]) -> Part | None:
    """The nearest capability, unless it leaves words over and another does not."""
    sure = [part for part in rivals if part.is_sure and (part.filled.given or len(part.own_words) > 1)]
    sure.sort(key=lambda part: -part.match.score)
    if nearest and nearest.is_sure and not nearest.is_search:
        if any(part.match.score > nearest.match.score - _TIE for part in sure):
            return replace(nearest, doubt="More than one tool fits.")
        return nearest
    if nearest and nearest.is_search and nearest.is_sure:
        sure = [part for part in sure if part.match.score > nearest.match.score - _CLOSE]
    elif nearest and not nearest.is_search and nearest.filled.is_accounted_for and not nearest.refusal:
        sure = [part for part in sure if part.filled.given > nearest.filled.given]  # It only lacks an input.
    elif nearest and not nearest.is_search and not nearest.refusal:
        # To explain one small word more is no reason: "last" in "where did it last trade".
        left = covered(nearest.filled.unused)
        sure = [
            p
            for p in sure
            if nearest.filled.guessed
            or left & (p.filled.taken | p.features.sentence.content)
            or _has_its_verb(p)
            or _is_a_deed(nearest)
        ]
    if sure:
        return sure[0]
    # An order goes to the tool whose verb it has, even if that reading must be asked about.
    ordered = [p for p in rivals if not p.refusal and not p.match.is_harmless and _has_its_verb(p)]
    if ordered and not (nearest and not nearest.refusal and _has_its_verb(nearest) and not nearest.is_search):
        if ordered_deed(ordered[0].features.sentence, _actions(ordered[0])) is not None:
            return ordered[0]
    if nearest and not nearest.is_search and not nearest.refusal:
        return min(
            [nearest, *(p for p in rivals if p.filled.given and not p.refusal)],
            key=lambda p: _gaps(p) + 2 * (p is not nearest),
        )
    return nearest


def _is_a_deed(part: Part) -> bool:
    return not part.match.is_harmless or any(map(is_deed_verb, _actions(part)))


def _gaps(part: Part) -> int:
    return (
        len(covered(part.filled.unused) & part.features.sentence.content)
        + len(part.filled.guessed)
        + len(part.filled.to_ask)
    )


def _actions(part: Part) -> frozenset[str]:
    return part.match.profile.actions if part.match.profile else frozenset()


def _has_its_verb(part: Part) -> bool:
    return first_word(part.features.sentence) in _actions(part)


def _is_only_near(part: Part) -> bool:
    profile = part.match.profile
    slots = [slot for slot in profile.slots if slot.name in part.filled.inputs[0]] if profile else []
    has_value = any(not slot.is_free_text for slot in slots) or (bool(slots) and part.filled.is_accounted_for)
    return not has_value and bool(part.refusal or (part.filled.unused and not _has_its_verb(part)))


def _by_default(index: Index, features: Features, choice: Choice) -> Part:
    if (default := index.default) is None:
        return Part(features, Match(None, (), choice), Filled([{}]))
    tools = tuple(tool for tool in default.tools if tool.text == "default" or is_harmless(tool))
    return Part(features, Match(default, tools, choice), fill(default, features, harmless=True))
