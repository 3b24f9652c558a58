"""Currencies, by code, sign or name, and the readers of currency inputs and amounts of money."""

import re
from dataclasses import dataclass
from typing import Any

from taskyard_router.inputs.numbers import NumberReader
from taskyard_router.inputs.reader import ABSENT, Answer, FillState, Operation, Reader, Signature, Slot
from taskyard_router.text.features import Features, per_text
from taskyard_router.text.names import is_country
from taskyard_router.text.sentence import Found, Sentence, covered, distinct, split_tail, stem
from taskyard_router.text.word_lists import THE_ANSWER, word_set

# For each unit: its codes, each with the start of the words that name its country.
_TABLE = """
dollar USD us u.s americ usa, CAD canad, AUD austral aussie, NZD zealand nz, SGD singap, HKD kong hk, TWD taiwan,
JMD jamaic, ZWG zimbab, FJD fiji, NAD namib, BSD baham, BBD barbad, BZD beliz, BND brunei, GYD guyan, LRD liberia;
pound GBP brit uk engl, EGP egypt, LBP leban, SYP syria, SDG sudan; euro EUR; yen JPY japan; yuan CNY chin;
renminbi CNY chin; franc CHF swiss switz, RWF rwand, CDF congo; rupiah IDR indones; koruna CZK czech; zloty PLN pol;
rupee INR india, PKR pakistan, LKR lanka, NPR nepal, MUR maurit, SCR seychel; forint HUF hungar; leu RON roman;
peso MXN mexic, ARS argentin, CLP chile, COP colombia, PHP philippin filipino, CUP cuba, DOP dominican, UYU uruguay;
krona SEK swed, ISK iceland, NOK norw, DKK danish denmark; lev BGN bulgar; lira TRY turk; ruble RUB russia;
hryvnia UAH ukrain; real BRL brazil; rand ZAR africa; won KRW korea; baht THB thai; ringgit MYR malays; taka BDT bangl;
dong VND vietnam; shekel ILS israel; dirham AED emirat uae, MAD morocc; riyal SAR saudi, QAR qatar; naira NGN nigeria;
dinar KWD kuwait, BHD bahrain, JOD jordan, IQD iraq, RSD serb, TND tunis, DZD alger;
shilling KES kenya, TZS tanzan, UGX ugand
"""
_UNITS = {
    unit: {code: owners for code, *owners in map(str.split, rows.split(","))}
    for unit, rows in (each.split(maxsplit=1) for each in _TABLE.split(";"))
}
_CODES = {code for codes in _UNITS.values() for code in codes}
_SPELLINGS = {"buck": "dollar", "quid": "pound", "sterling": "pound", "rouble": "ruble", "rmb": "yuan", "lire": "lira"}
_SPELLINGS |= {"reai": "real", "kronor": "krona", "krone": "krona", "kroner": "krona", "rs": "rupee"}
_DEFAULT_CODES = {unit: next(iter(codes)) for unit, codes in _UNITS.items() if len(codes) == 1}
_DEFAULT_CODES |= {"dollar": "USD", "pound": "GBP", "rupee": "INR"}
_ALSO_WORDS = word_set("real won try mad cop ron php rub cup dop nad")
_SIGNS = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₩": "KRW"}
_DOLLARS = {"us": "USD", "c": "CAD", "ca": "CAD", "a": "AUD", "au": "AUD", "nz": "NZD", "hk": "HKD", "s": "SGD"}
_MONEY = word_set("amount price cost total sum fee usd budget")
_PAIR = 0.25
"""What two currencies add to the score of a tool that needs two."""


@dataclass(frozen=True)
class Conversion(Operation):
    currency: str
    action = "convert"

    def input_for(self, tool: Signature, answer: Answer) -> dict[str, Any] | None:
        slots = [slot for slot in tool.slots if slot.required or slot.kind in ("currency", "number")]
        if not answer.unit or sorted(slot.kind for slot in slots) != ["currency", "currency", "number"]:
            return None
        return {
            slot.name: answer.value if slot.kind == "number" else answer.unit if tool.is_source(slot) else self.currency
            for slot in slots
        }

    def unit_after(self, answer: Answer) -> str:
        return self.currency


def _read_conversion(tail: str) -> Conversion | None:
    if not (match := re.fullmatch(rf"convert {THE_ANSWER} (?:to|into) (.+)", tail)):
        return None
    target = Sentence(match[1])
    whole = [each.value for each in find_currencies(target) if (each.start, each.end) == (0, len(target.words))]
    return Conversion(whole[0]) if whole and whole[0] else None


class CurrencyReader(Reader):
    kind = "currency"
    names = ("currency",)
    wording = word_set("per")
    advice = "Name it, with its country, or give a code such as MXN."
    is_distinctive = True

    def find(self, features: Features) -> list[Found]:
        return currencies_in(features)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence, found = state.sentence, currencies_in(state.features)
        if len(state.peers(slot)) != 1 or not found:
            return state.assign(slot, found)
        if len(found) == 1:
            is_target = sentence.before(found[0].start) in ("in", "to", "into", "many")
            return found if is_target != state.tool.is_source(slot) else []
        counted = covered(state.features.numbers)
        with_amount = [
            each
            for each in found
            if each.start - 1 in counted or (sentence.at(each.end - 1) in _SIGNS and each.end in counted)
        ]
        sources = [each for each in found if sentence.at(each.start - 1) == "from"]
        if with_amount and len({*with_amount, *sources}) > 1:  # In "100 euros from dollars", the sum is the target.
            return [Found(None, each.start, each.end) for each in with_amount]
        one = [each for each in found if sentence.at(each.start - 1) in ("a", "an", "per", "from")]
        unasked = [each for each in found if sentence.at(each.start - 1) not in ("many", "much", "in", "to", "into")]
        source = (with_amount or one or unasked or found)[0]
        return [source] if state.tool.is_source(slot) else [each for each in found if each is not source]

    def weigh(self, features: Features, count: int, has_subject: bool) -> tuple[float, str]:
        if count < 2:
            return 0.0, ""
        # In "Apple price in euros and yen", neither is the one to convert from.
        are_targets = has_subject and currencies_in(features) == wanted_currencies(features)
        if names_two_currencies(features) and not are_targets:
            return _PAIR, "it names two currencies"
        return -_PAIR if has_subject else ABSENT, ""

    def split_operation(self, text: str) -> tuple[str, Operation] | None:
        return split_tail(text, _read_conversion)


class AmountReader(NumberReader):
    """A number that is money, by the input's name. Euros must not be passed on to a tool that counts in dollars."""

    names = tuple(_MONEY)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        numbers, money = state.untaken(state.features.numbers), currencies_in(state.features)
        beside = {each: c for each in numbers for c in money if c.end == each.start or c.start == each.end}
        has_rival = any(isinstance(peer.reader, AmountReader) for peer in state.peers(slot))
        found = [self.checked(state, slot, each) for each in beside if not has_rival] or super().read(state, slot)
        if state.tool.takes("currency") or any(map(lists_currencies, state.tool.slots)):
            vague = [Found(None, c.start - 1, c.start) for c in money if state.sentence.at(c.start - 1)[:1].isdigit()]
            return (
                found
                or state.untaken(vague)
                or [self.checked(state, slot, each) for each in numbers if not state.peers(slot)]
            )
        shown = Sentence(" , ".join([*slot.labels, slot.description, *state.tool.examples]))
        own = {each.value for each in find_currencies(shown)} or {"USD"}
        units = [c for number, c in beside.items() if number.start in covered(found)]
        state.taken |= covered(units)
        return found if all(c.value in own for c in units) else [Found(None, each.start, each.end) for each in found]


def lists_currencies(slot: Slot) -> bool:
    return bool(slot.choices) and all(isinstance(each, str) and each in _CODES for each in slot.choices)


@per_text
def currencies_in(features: Features) -> list[Found]:
    return find_currencies(features.sentence)


def names_two_currencies(features: Features) -> bool:
    return len(distinct(currencies_in(features))) > 1


def wanted_currencies(features: Features) -> list[Found]:
    """The currencies that the answer should be in: "in euros and yen"."""
    wanted: list[Found] = []
    for each in currencies_in(features):
        is_listed = bool(wanted) and features.sentence.is_listed(wanted[-1], each)
        if is_listed or (not wanted and features.sentence.at(each.start - 1) in ("in", "into", "to")):
            wanted.append(each)
    return wanted


def lone_currency(features: Features) -> str:
    """The code of the currency, if that is all that the text says: "in yen?"."""
    found = currencies_in(features)
    is_alone = len(found) == 1 and not features.numbers and features.sentence.content <= covered(found)
    return str(found[0].value or "") if is_alone else ""


def find_currencies(sentence: Sentence) -> list[Found]:
    """Each currency as its ISO code. One that several countries share, such as a peso, has the value None."""
    found: list[Found] = []
    for index in range(len(sentence.words)):
        if {(pair := sentence.at(index).upper().replace("/", ""))[:3], pair[3:]} <= _CODES:  # "EURUSD"
            found += [Found(code, index, index + 1) for code in (pair[:3], pair[3:])]
        if not (currency := _read(sentence, index)):
            continue
        if found and found[-1].end == currency.start and found[-1].value == currency.value:
            currency = Found(currency.value, found.pop().start, currency.end)  # "pounds sterling"
        elif found and found[-1].end + 1 == currency.start and _is_a_dollar_sum(sentence, found[-1].start):
            found.pop()  # In "$20 CAD" the code says which dollar it is.
        found.append(currency)
    return found


def _is_a_dollar_sum(sentence: Sentence, index: int) -> bool:
    return sentence.at(index) == "$" and sentence.at(index + 1)[:1].isdigit()


def _read(sentence: Sentence, index: int) -> Found | None:
    word, before = sentence.words[index], sentence.at(index - 1)
    if word.text in _SIGNS:
        if sentence.at(index + 1).isalpha() and sentence.words[index + 1].start == word.end:
            return None  # "$meta"
        if before.isalpha() and sentence.words[index - 1].end == word.start:
            return Found(_DOLLARS.get(before) if word.text == "$" else None, index - 1, index + 1)
        return Found(_SIGNS[word.text], index, index + 1)
    if word.text in _CODES or (word.lower.upper() in _CODES and word.lower not in _ALSO_WORDS):
        return Found(word.lower.upper(), index, index + 1)
    unit = _SPELLINGS.get(stem(word.lower), stem(word.lower))
    if unit not in _UNITS:
        return None
    owner = index + 1 + (sentence.at(index + 1) == "of")
    for code, owners in _UNITS[unit].items():
        if any(_names(before, each) for each in owners):
            return Found(code, index - 1 - (sentence.at(index - 2) in ("new", "hong", "sri", "south")), index + 1)
        if any(_names(sentence.at(owner), each) for each in owners) and stem(sentence.at(owner + 1)) not in _UNITS:
            return Found(code, index, owner + 1)
    if unit in _ALSO_WORDS and word.lower != "reais" and not before[:1].isdigit():
        return None
    # The dollars of a country that the table lacks are not the usual ones.
    is_a_people = before.isalpha() and before.endswith(("an", "ese", "ish", "i")) and before not in ("an", "than", "i")
    is_named = index > 1 and sentence.words[index - 1].text.istitle() and sentence.at(index - 2) in ("in", "to", "into")
    if is_a_people or is_named or is_country(before):
        return Found(None, index - 1, index + 1)
    return Found(_DEFAULT_CODES.get(unit), index, index + 1)


def _names(word: str, owner: str) -> bool:
    return word == owner or (word.startswith(owner) and len(owner) > 2 and owner != "usa")
