"""Puts a text's requests in the order in which they must run, and finds out when that order is not certain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from taskyard_router.catalog.index import Index
from taskyard_router.plans.parts import MAX_PIECES, MAX_SPLIT_CHARS, is_own_request
from taskyard_router.plans.reading import Part, read_part
from taskyard_router.readers import split_operations
from taskyard_router.text.clauses import Clause, Mark, as_command, order_words, read_clauses
from taskyard_router.text.sentence import QUOTED, covered
from taskyard_router.text.word_lists import AUXILIARIES, QUESTION_WORDS, REQUEST_VERBS, word_set

_STATING = AUXILIARIES | word_set("that whether it")


@dataclass(frozen=True)
class Ordered:
    stages: list[str]
    """The requests of one stage may run together, once those of the last stage have succeeded."""
    is_certain: bool


def put_in_order(index: Index, text: str, today: date) -> Ordered | None:
    """Reorder the requests by words such as "after" and "first". None if it has no such word, or only "then"."""
    found = read_clauses(text) if len(text) <= MAX_SPLIT_CHARS else []
    if not 1 < len(found) <= 2 * MAX_PIECES or not any(clause.mark for clause in found):
        return None
    clauses = _requests(index, found, today)
    if len(clauses) < 2 or not any(clause.mark for clause in clauses):
        return None
    parts = [read_part(index, clause.text, today) for clause in clauses]
    subordinate = [part for clause, part in zip(clauses, parts, strict=True) if clause.is_subordinate]
    if any(not part.match.is_harmless for part in subordinate):
        # "What should I do before deleting it?" asks for no deletion.
        if any(part.features.question_word or not part.match.is_specific for part in parts):
            return None
        # In "note that I must ask before deleting it", the clause may belong to the note.
        if any(slot.is_free_text for part in parts if part.match.profile for slot in part.match.profile.slots):
            return replace(_arrange(clauses), is_certain=False)
    elif subordinate and all(part.match.is_harmless for part in parts) and not all(part.is_sure for part in parts):
        return None  # "How much is left after subtracting 4 from 8?" is one question.
    return _arrange(clauses)


def _requests(index: Index, found: Sequence[Clause], today: date) -> list[Clause]:
    """The clauses that are requests. Any other is joined to the one before it, with its marking words."""
    verbs = REQUEST_VERBS.union(*(profile.actions for profile in index.profiles))
    clauses: list[Clause] = []
    for clause in found:
        text = as_command(clause.text, verbs)
        if not clause.is_subordinate:
            # The second verb in "after backing it up and stopping it" has the form of the first.
            goes_on = not clause.mark and clause.follows(r"\band\b") and clauses and clauses[-1].is_subordinate
            text = text if text and goes_on else clause.text
        is_operation = clause.mark is Mark.THEN and split_operations(f"it, {text}")[0] == "it"
        if text and (is_operation or _is_a_request(index, clause, read_part(index, text, today))):
            clauses.append(replace(clause, text=text))
        elif clauses:
            last, more = clauses[-1], clause.gap + clause.written
            clauses[-1] = replace(last, text=last.text + more)
        else:
            clauses.append(Clause(clause.gap, clause.written, clause.written))
    return clauses


def _is_a_request(index: Index, clause: Clause, part: Part) -> bool:
    profile = part.match.profile
    if profile is None or not is_own_request(index, part, part):
        return False
    if clause.is_subordinate:
        # A look-up that states something is a condition, which no step tests: "once you check that it is sunny".
        states = any(word.lower in _STATING for word in part.features.sentence.words)
        return not part.match.is_harmless or (part.is_sure and not states)
    if clause.mark and not clause.is_marked_at_end:
        # "Next week's weather" is about next week.
        return part.features.first_word in REQUEST_VERBS | QUESTION_WORDS | profile.actions
    return True


def _arrange(clauses: Sequence[Clause]) -> Ordered:
    """Go through the clauses as they were written, and give each its place among the stages."""
    stages: list[list[str]] = []
    postponed: list[list[str]] = []
    """The stages of clauses such as "before you delete it, ...", which run after all that follows them."""
    stage: list[str] = []
    awaits_main = False
    is_certain = True
    leader = clauses[0]
    """The last clause that had a mark."""
    for position, clause in enumerate(clauses):
        later = clauses[position + 1 :]
        mark = clause.mark or (Mark.THEN if clause.follows(r"\bthen\b") else None)
        if mark is None and position:
            is_certain &= _is_clear(leader, clause, later, awaits_main=awaits_main)
            ends_first = leader.mark is Mark.FIRST and not any(map(_is_marked_then, clauses[1:]))
            ends_clause = leader.is_subordinate and clause.follows("[,.;?!]" if awaits_main else "[.;?!]")
            if not (ends_clause or (ends_first and stage is stages[0])):
                stage.append(clause.gap + clause.text)
                continue
        previous, stage = stage, [clause.text]
        opens = not position or clause.follows(r"[.;?!]|\b(?:and|then)\b")
        is_fronted = clause.is_subordinate and opens and bool(later)
        if is_fronted and mark is Mark.BEFORE:
            postponed.insert(0, stage)
        elif mark is Mark.AFTER and not is_fronted:
            stages.insert(next((i for i, each in enumerate(stages) if each is previous), len(stages)), stage)
            is_certain &= not awaits_main and not clause.follows(r"\bthen\b")
        elif mark is Mark.FIRST:
            # "First" may mean before all the others, or only before the last of them.
            is_certain &= len(stages) < 2 and not (awaits_main and stages) and not clause.follows(r"\bthen\b")
            stages.insert(0, stage)
        else:
            # In "A and B and C afterwards", B may be meant to wait too.
            is_certain &= not (clause.is_marked_at_end and stages and len(stages[-1]) > 1)
            stages.append(stage)
        awaits_main = is_fronted
        leader = clause if mark else leader
    # What follows a postponed clause in a new sentence may be meant to run after it.
    is_certain &= not awaits_main and not (postponed and any(each.follows(r"[.;?!]") for each in clauses))
    return Ordered(["".join(each) for each in (*stages, *postponed)], is_certain)


def _is_marked_then(clause: Clause) -> bool:
    return clause.mark is Mark.THEN or clause.follows(r"\bthen\b")


def _is_clear(leader: Clause, clause: Clause, later: Sequence[Clause], *, awaits_main: bool) -> bool:
    """Whether an unmarked clause, which follows the marked clause `leader`, can belong in only one place."""
    if awaits_main:
        # In "after A, B, C", the main clause may start at either comma.
        return not clause.follows(",") or not any(each.follows(",") and not _is_marked_then(each) for each in later)
    if leader.mark is Mark.FIRST:
        return not leader.gap and (not later or any(map(_is_marked_then, later)))
    if leader.mark is Mark.AFTER and leader.gap and not leader.follows(r"[.;?!]|\b(?:and|then)\b"):
        return clause.follows(r"[.;?!]")
    return not leader.is_marked_at_end


def has_unread_order(parts: Sequence[Part]) -> bool:
    """Whether one of several parts has words left that may order them: "once it is sunny in Rome, book a table"."""
    for part in parts if len(parts) > 1 else ():
        if part.filled.unused and not part.match.is_harmless:
            return True
        sentence = part.features.sentence
        quoted = covered(sentence.search(QUOTED))
        # A search takes every word, so one that opens its part counts although it was taken.
        if any(i not in quoted and (i < 2 or i not in part.filled.taken) for i in order_words(sentence)):
            return True
    return False
