"""Recognises the wording of replies, follow-ups and requests for an export."""

import re
from dataclasses import dataclass

from taskyard_router.text.word_lists import word_set

_MAX_CHARS = 400
_COURTESY = r"please|pls|thanks|thank you|ok|okay|oh|sorry|well|just"
_LINK = r"and|also|now|then|but|what about|how about|what of|(?:do )?(?:the )?same(?: thing)?|i meant?|make (?:it|that)"
_LEAD = re.compile(rf"(?i)(?:(?:({_LINK})|{_COURTESY}|it's|it is|use|try)(?:[\s,.:]+|$))+")
_TAIL = re.compile(rf"(?i)(?:(?<=[\s,])(?:(instead|too|as well)|then|{_COURTESY})|[\s,.?!])+$")

_YES = word_set("yes yeah yep yup y sure ok okay confirm confirmed proceed ahead do")
_NO = word_set("no nope nah n cancel stop don't dont never nevermind forget")
_PADDING = word_set("please thanks thank you go it that mind")
_NON_ANSWERS = word_set("hm hmm hmmm uh um er huh dunno idk whatever maybe nothing anything anywhere somewhere")

_THAT = (
    r"(?:(?:all (?:of )?)?(?:that|this|it|these|those|them)|everything|(?:the|that|this|these|those|my)(?: last)? "
    r"(?:data|results?|table|answer|numbers|figures|prices|output|chart|list|history|above))"
)
_FILE = r"(?:an? |the )?(?:csv|(?:excel )?spreadsheet|excel(?: sheet)?|file)(?: file| format| export)?"
_AS_FILE = rf"(?:as|to|in|into) {_FILE}"
_EXPORT = re.compile(
    r"(?:(?:can|could|may|would|will) (?:you|i) (?:please )?|i(?:'d| would)? (?:like|want|need) (?:to )?)?"
    rf"(?:export(?: csv)?|(?:export|download) {_THAT}|(?:(?:download|give me|send me|get|have) )?(?:an? |the )?csv"
    rf"(?: file)?(?: of {_THAT})?|(?:(?:export|download|save|give me|send me|get|have|put|turn|convert) )?"
    rf"(?:{_THAT} )?{_AS_FILE})(?: for me)?"
)


@dataclass(frozen=True)
class Fragment:
    text: str
    """The text without the words that link it to the previous task, such as "what about"."""
    is_linked: bool
    """Whether it had such words, or opens with "in" or "for"."""


def fragment(text: str) -> Fragment | None:
    """The text as a possible follow-up. None for a long text, which is a request of its own."""
    if len(text) > _MAX_CHARS:
        return None
    text = text.replace("\u2019", "'").strip()
    lead = _LEAD.match(text)
    rest = text[lead.end() :] if lead else text
    tail = _TAIL.search(rest)
    rest = rest[: tail.start()] if tail else rest
    is_linked = any(match and match[1] for match in (lead, tail))
    return Fragment(rest, is_linked or rest.partition(" ")[0].casefold() in ("in", "for"))


def asks_for_export(text: str) -> bool:
    """Whether the whole text asks for the last data as a file. "Export of wheat" does not."""
    found = fragment(text)
    return bool(found and _EXPORT.fullmatch(" ".join(found.text.casefold().replace(".csv", "csv").split())))


def consent(text: str) -> bool | None:
    """True for a plain yes and False for a plain no. "Yes, but tomorrow" is neither."""
    words = set(re.findall(r"[\w']+|\?", text.replace("\u2019", "'").casefold())) - _PADDING
    if words & _NO:
        return False if words <= _NO | {"do", "ok", "okay"} else None
    return True if words and words <= _YES else None


def is_non_answer(text: str) -> bool:
    return text.casefold() in _NON_ANSWERS or consent(text) is not None
