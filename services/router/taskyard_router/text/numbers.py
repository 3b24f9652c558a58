"""Finds numbers, in digits, in words or in both: "1,500", "a thousand and one", "2.5 million"."""

import re
import unicodedata
from decimal import Decimal

from taskyard_router.text.sentence import Found, Sentence

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_SMALL = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90}
_SMALL |= _TENS | {f"{ten}-{unit}": _TENS[ten] + _SMALL[unit] for ten in _TENS for unit in _UNITS.split()[1:10]}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_DIGITS = re.compile(r"([1-9][0-9]{0,2}(?:,[0-9]{3}){1,5}|[0-9]{1,18})(\.[0-9]{1,9})?(k?)")


def find_numbers(sentence: Sentence) -> list[Found]:
    """Each number as a Decimal, without its sign."""
    found, index = [], 0
    while index < len(sentence.words):
        number = _read(sentence, index)
        if number:
            found.append(number)
        index = number.end if number else index + 1
    return found


def signed_numbers(sentence: Sentence) -> list[Found]:
    """Each number as an int or a float, with the minus that stands before it."""
    found = []
    for number in find_numbers(sentence):
        is_money = [unicodedata.category(each) for each in sentence.at(number.start - 1)] == ["Sc"]
        sign = number.start - (2 if is_money else 1)  # "-$20"
        touches = sign >= 0 and sentence.words[sign].end == sentence.words[sign + 1].start
        negative = sentence.at(sign) in ("minus", "negative") or (sentence.at(sign) in ("-", "\u2212") and touches)
        value = -number.value if negative else number.value
        start = sign if negative and not is_money else number.start
        found.append(Found(int(value) if value == int(value) else float(value), start, number.end))
    return found


def with_digits(text: str) -> str:
    """The text with each of its numbers in plain digits."""
    sentence = Sentence(text)
    for number in reversed(find_numbers(sentence)):
        start, end = sentence.words[number.start].start, sentence.words[number.end - 1].end
        text = f"{text[:start]}{number.value:f}{text[end:]}"
    return text


def _read(sentence: Sentence, start: int) -> Found | None:
    total, largest = Decimal(0), 10**15
    index, end = start, start
    while group := _group(sentence, index):
        scale = _SCALES.get(sentence.at(group.end), 1)
        if group.value * scale >= largest and end > start:
            break
        total, largest = total + group.value * scale, scale
        end = index = group.end + (scale > 1)
        if scale == 1:
            break
        if sentence.at(index) == "and" and sentence.at(index + 1) in _SMALL:
            index += 1
    return Found(total, start, end) if end > start else None


def _group(sentence: Sentence, start: int) -> Found | None:
    """A number that may stand before "thousand" or "million": "two hundred", "2.5", "half a"."""
    word, after = sentence.at(start), sentence.at(start + 1)
    if word == "." and after.isascii() and after.isdigit() and len(after) < 10:
        point, digits = sentence.words[start : start + 2]
        apart = start == 0 or sentence.words[start - 1].end < point.start or not sentence.at(start - 1).isalnum()
        return Found(Decimal(f"0.{after}"), start, start + 2) if apart and point.end == digits.start else None
    if match := _DIGITS.fullmatch(word):
        value = Decimal(match[1].replace(",", "") + (match[2] or "")) * (1000 if match[3] else 1)
        group: Found | None = Found(value, start, start + 1)
    elif (word, after) == ("half", "a") and sentence.at(start + 2) in (*_SCALES, "dozen"):
        group = Found(Decimal("0.5"), start, start + 2)
    elif word == "a" and (after in ("hundred", "dozen") or after in _SCALES):
        group = Found(Decimal(1), start, start + 1)
    else:
        group = _below_hundred(sentence, start)
    if group and [sentence.at(group.end + i) for i in range(3)] == ["and", "a", "half"]:
        group = Found(group.value + Decimal("0.5"), start, group.end + 3)
    if group and sentence.at(group.end) == "dozen":
        return Found(group.value * 12, start, group.end + 1)
    if group and sentence.at(group.end) == "hundred":
        rest = _below_hundred(sentence, group.end + 1 + (sentence.at(group.end + 1) == "and"))
        return Found(group.value * 100 + (rest.value if rest else 0), start, rest.end if rest else group.end + 1)
    return group


def _below_hundred(sentence: Sentence, start: int) -> Found | None:
    word = sentence.at(start)
    if (pair := f"{word}-{sentence.at(start + 1)}") in _SMALL:
        return Found(Decimal(_SMALL[pair]), start, start + 2)
    return Found(Decimal(_SMALL[word]), start, start + 1) if word in _SMALL else None
