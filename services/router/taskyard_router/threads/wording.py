"""Recognises the wording of replies and follow-ups."""

import re
from dataclasses import dataclass
from typing import Literal

from taskyard_router.text.word_lists import word_set

_MAX_CHARS = 400
_COURTESY = (
    r"please|pls|thanks|thank you|ok|okay|oh|sorry|well|just|actually|(?:great|cool|nice)(?=!|, (?:and|now|thanks))"
)
_POLITE = r"(?:can|could|would|will) you|let's|it's|it is|use|try"
_THAT = r"(?:it|that|this|them|these|those|both|the (?:list|table|chart|comparison|mix))"
_LEADS = {
    "remove": r"remove|drop|delete|exclude|without|minus|leave out|take out|get rid of|lose"
    r"|(?:(?:all|everything|everyone|both) )?(?:except(?: for)?|apart from|other than)|(?:all|(?:every|any)thing) but",
    "add": rf"(?:add|throw|put) in|add|include|plus|also|vs\.?|versus|against|(?:how do(?:es)? {_THAT} )?compared?"
    rf"(?: {_THAT})? (?:with|to|against)",
    "swap": r"i meant?|make (?:it|that)|(?:no|wait|oops)(?=,)|only|(?:switch|change)(?: it| that)? to",
    "vary": r"now|then|(?:(?:yes|yeah|yep|sure),? )?but|(?:yes|yeah|yep)(?=, (?:for|with|in|on|at|and) )"
    r"|just(?= the )|what about|how about|what of|what if|(?:do )?(?:the )?same(?: thing)?",
    "join": r"and",
}
_TAILS = {
    "add": r"too|as well|also",
    "swap": r"instead|only|alone",
    "place": rf"(?:to|into|in|from|on) {_THAT}",
}
_LEAD = re.compile(
    "(?i)(?:" + "|".join([*(f"(?P<{n}>{p})" for n, p in _LEADS.items()), _COURTESY, _POLITE]) + r")(?:[\s,.:!]+|$)"
)
_TAIL = re.compile(
    r"(?i)(?:(?<=[\s,])(?:"
    + "|".join([*(f"(?P<{n}>{p})" for n, p in _TAILS.items()), "then", _COURTESY])
    + r")|[\s,.?!])$"
)

_YES = word_set("yes yeah yep yup y sure ok okay confirm confirmed proceed ahead do correct right run")
_NO = word_set("no nope nah n cancel stop don't dont never nevermind forget")
_PADDING = word_set("please thanks thank you go it that that's mind about")
_NON_ANSWERS = word_set("hm hmm hmmm uh um er huh dunno idk whatever maybe nothing anything anywhere somewhere")
_INTERJECTION = r"hm+|u[hm]+|er|oh|well|ok|okay|no|sorry|actually|please|just|oops"
_STALLING = (
    r"wait|hold on|hang on|(?:give me |wait )?(?:one|a) (?:moment|second|sec|minute)|help|skip(?: it| that)?"
    r"|(?:maybe )?later|not (?:now|yet)|what|why|who|which|pardon|you (?:choose|pick|decide)|up to you|good question"
    r"|(?:it )?does(?:n't| not) matter|who(?:ever| knows)|(?:any|some|no ?)(?:one|body)"
)
_NOT_KNOWING = (
    r"(?:i(?:'m| am| have|'ve)? )?(?:(?:not |un)sure|no (?:idea|clue)|forg[oe]t"
    r"|(?:do(?:n'?t| not)|can(?:'?t|not)) (?:know|remember|recall|say|care|understand))"
    r"(?: (?:yet|it|that|(?:who|what|which|when|where|how)\b.{0,40}|(?:the|his|her|their) (?:name|number|id)))?"
    r"|(?:let me|i(?:'ll| will| need to| have to)) (?:check|ask|think(?: about it)?|find out|get back to you)"
    r"|what do you (?:mean|need|want)|why do you (?:ask|need)\b.{0,20}|what are (?:the|my) (?:options|choices)"
)
_HESITATION = re.compile(rf"(?:(?:{_INTERJECTION})\b[\s,.!]*)*(?:(?:{_STALLING})\b[\s,.!?]*)?(?:{_NOT_KNOWING})?")
_AGAIN = re.compile(
    r"(?:(?:do|run|check|try|ask) (?:it |that |them )?)?(?:again|once more|one more time)"
    r"|(?:repeat|refresh|rerun|retry|redo)(?: (?:it|that|them))?"
)
_REVERSED = re.compile(
    r"(?:the )?(?:other way(?: a?round)?|reverse|opposite|inverse)|vice versa|in reverse|back|backwards"
    r"|(?:swap|reverse|flip|invert|switch) (?:it|that|them)(?: a?round)?"
)
_REPLACEMENTS = [
    re.compile(each, re.IGNORECASE)
    for each in (
        r"(?:replace|swap|switch|change)(?: out)? (?P<old>.+?) (?:with|for|to|by) (?P<new>.+)",
        r"(?:instead of|rather than|not) (?P<old>.+?)(?:,? but|,) (?:use |try |i meant? )?(?P<new>.+)",
        r"(?P<new>.+?)(?:,? instead of|,? rather than|,? in place of|, not) (?P<old>.+)",
    )
]

Link = Literal["remove", "swap", "add", "vary", "join"]
"""What a follow-up's values do to the last ones. `swap` drops those for good, `vary` asks the same about others, and
`join` adds to a list, if there is one."""
_STRONGEST_FIRST: tuple[Link, ...] = ("remove", "swap", "add", "vary", "join")


@dataclass(frozen=True)
class Fragment:
    text: str
    """The text without the words that link it to the previous task, such as "what about"."""
    link: Link | None
    """What those words mean. A text that opens with "in" or "for" is linked too."""


def fragment(text: str) -> Fragment | None:
    """The text as a possible follow-up. None for a long text, which is a request of its own."""
    if len(text) > _MAX_CHARS:
        return None
    rest, links = text.replace("\u2019", "'").strip(), set()
    while lead := _LEAD.match(rest):
        links.add(lead.lastgroup)
        rest = rest[lead.end() :]
    while (tail := _TAIL.search(rest)) and (tail.lastgroup != "place" or links & {"add", "remove"}):
        links.add(tail.lastgroup)
        rest = rest[: tail.start()]
    if not any(links) and rest.partition(" ")[0].casefold() in ("in", "for"):
        links.add("vary")
    return Fragment(rest, next((link for link in _STRONGEST_FIRST if link in links), None))


def without_and(text: str) -> str:
    return re.sub(r"(?i)^(?:(?:and|now|then),? )+", "", bare(text))


def bare(text: str) -> str:
    """A reply as a value that may be any words, of which the first and the last are no links: "add salt too"."""
    return re.sub(r"(?i)^(?:it's|it is|use) (?=\S+$)|,? please$", "", text.strip().rstrip(".?!").strip())


def consent(text: str) -> bool | None:
    """True for a plain yes and False for a plain no. "Yes, but tomorrow" is neither."""
    words = set(re.findall(r"[\w']+|\?", text.replace("\u2019", "'").casefold())) - _PADDING
    if words & _NO:
        return False if words <= _NO | {"do", "ok", "okay", "run"} else None
    return True if words and words <= _YES else None


def is_only_a_reply(text: str) -> bool:
    """Whether it is a yes, a no or a thank-you, which asks for nothing by itself."""
    return consent(text) is not None or bool(re.fullmatch(r"(?i)\s*thank(?:s| you)[\s.!]*", text))


def calls_off(text: str) -> bool:
    """Whether it is a no to the whole task, and could not be the answer to "yes or no?"."""
    return not (_NO - {"no", "nope", "nah", "n"}).isdisjoint(
        re.findall(r"[\w']+", text.replace("\u2019", "'").casefold())
    )


def is_non_answer(text: str) -> bool:
    """Whether it only hesitates, asks back or says yes or no. Such words are no value, even of an input of any text."""
    plain = text.replace("\u2019", "'").casefold().strip(" .?!")
    return plain in _NON_ANSWERS or consent(text) is not None or bool(_HESITATION.fullmatch(plain))


def asks_again(fragment: Fragment) -> bool:
    return bool(_AGAIN.fullmatch(fragment.text.casefold()))


def asks_for_reverse(fragment: Fragment) -> bool:
    return bool(_REVERSED.fullmatch(fragment.text.casefold()))


def unwanted(fragment: Fragment) -> str:
    """The words after "not" or the like, if that is all: "not Nvidia"."""
    found = re.fullmatch(r"(?i)(?:not|no|forget(?: about)?|skip) ([^,]+)", fragment.text)
    return found[1] if found else ""


def replacement(fragment: Fragment) -> tuple[str, str] | None:
    """The words for an old value and for its new one: "Tesla instead of Nvidia"."""
    found = next(filter(None, (pattern.fullmatch(fragment.text) for pattern in _REPLACEMENTS)), None)
    return (found["old"], found["new"]) if found else None
