"""Currencies, by code, sign or name, and the readers of currency inputs and amounts of money."""

from collections.abc import Container

from taskyard_router.inputs.numbers import NumberReader, unlabelled_numbers
from taskyard_router.inputs.reader import ABSENT, UNCLEAR, FillState, Reader, Signature, Slot
from taskyard_router.text.features import Features, per_text
from taskyard_router.text.sentence import Found, Sentence, covered, distinct, name_words, stem
from taskyard_router.text.word_lists import word_set

# The code, the unit, and the words that name its country.
_TABLE = """
USD dollar us u.s american usa, CAD dollar canadian canada, AUD dollar australian australia aussie,
NZD dollar zealand nz, SGD dollar singapore, HKD dollar kong hk, TWD dollar taiwan, JMD dollar jamaican,
GBP pound british uk english, EGP pound egyptian, EUR euro, JPY yen japanese, CNY yuan chinese, CNY renminbi chinese,
CHF franc swiss, INR rupee indian, PKR rupee pakistani, LKR rupee lankan, NPR rupee nepalese, IDR rupiah indonesian,
MXN peso mexican, ARS peso argentine argentinian, CLP peso chilean, COP peso colombian, PHP peso philippine filipino,
SEK krona swedish, ISK krona icelandic, NOK krona norwegian, DKK krona danish, CZK koruna czech, PLN zloty polish,
HUF forint hungarian, RON leu romanian, BGN lev bulgarian, TRY lira turkish, RUB ruble russian, UAH hryvnia ukrainian,
BRL real brazilian, ZAR rand african, KRW won korean, THB baht thai, MYR ringgit malaysian, VND dong vietnamese,
ILS shekel israeli, AED dirham emirati uae, MAD dirham moroccan, SAR riyal saudi, QAR riyal qatari,
KWD dinar kuwaiti, NGN naira nigerian, KES shilling kenyan, BDT taka bangladeshi
"""
_ROWS = [row.split() for row in _TABLE.split(",")]
_CODES = {row[0] for row in _ROWS}
_UNITS = {row[1] for row in _ROWS}
_BY_COUNTRY = {(owner, unit): code for code, unit, *owners in _ROWS for owner in owners}
_SPELLINGS = {"buck": "dollar", "quid": "pound", "sterling": "pound", "rouble": "ruble", "rmb": "yuan", "lire": "lira"}
_SPELLINGS |= {"reai": "real", "kronor": "krona", "krone": "krona", "kroner": "krona", "rs": "rupee"}
_DEFAULT_CODES = {unit: code for code, unit, *_ in _ROWS if sum(row[1] == unit for row in _ROWS) == 1}
_DEFAULT_CODES |= {"dollar": "USD", "pound": "GBP", "rupee": "INR"}
_ALSO_WORDS = word_set("real won try mad cop ron php rub")
_SIGNS = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₩": "KRW"}
_DOLLARS = {"us": "USD", "c": "CAD", "ca": "CAD", "a": "AUD", "au": "AUD", "nz": "NZD", "hk": "HKD", "s": "SGD"}
_MONEY = word_set("amount price cost total sum fee usd budget")
_PAIR = 0.25
"""What two currencies add to the score of a tool that needs two."""


class CurrencyReader(Reader):
    kind = "currency"
    hints = ("currency",)
    advice = "Give a code such as USD or MXN."
    always_scored = True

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
        if len(with_amount) > 1:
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

    def claims(self, features: Features) -> list[Found]:
        return currencies_in(features)


class AmountReader(NumberReader):
    """A number that is money, by the input's name. It needs no label, and a currency beside it counts as one."""

    def takes_input(self, name: str, json_type: object) -> bool:
        return json_type in self.types and not _MONEY.isdisjoint(map(stem, name_words(name)))

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        if state.peers(slot) or _MONEY.isdisjoint(name_words(slot.name)):
            return super().read(state, slot)
        return [UNCLEAR] if _is_foreign(state.tool, state.features) else unlabelled_numbers(state)

    def has_label(self, features: Features, found: Found, labels: set[str]) -> bool:
        is_money = any(each.end == found.start or each.start == found.end for each in currencies_in(features))
        return super().has_label(features, found, labels) or (is_money and not labels.isdisjoint(_MONEY))


def _is_foreign(tool: Signature, features: Features) -> bool:
    """Whether the text's currency is not that of the tool's examples. Euros must not be passed on as dollars."""
    if tool.takes("currency") or not currencies_in(features):
        return False
    known = {found.value for example in tool.examples for found in find_currencies(Sentence(example))}
    return bool(known) and any(each.value not in known for each in currencies_in(features))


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
        if is_listed or features.sentence.at(each.start - 1) in ("in", "into", "to"):
            wanted.append(each)
    return wanted


def unused_currencies(tool: Signature, features: Features, taken: Container[int]) -> list[Found]:
    """The currencies that the answer should be in, and that no input took."""
    return [] if tool.takes("currency", "query") else [c for c in wanted_currencies(features) if c.start not in taken]


def lone_currency(features: Features) -> str:
    """The code of the currency, if that is all that the text says: "in yen?"."""
    found = currencies_in(features)
    is_alone = len(found) == 1 and not features.numbers and features.sentence.content <= covered(found)
    return str(found[0].value or "") if is_alone else ""


def find_currencies(sentence: Sentence) -> list[Found]:
    """Each currency as its ISO code. One that several countries share, such as a peso, has the value None."""
    found: list[Found] = []
    for index in range(len(sentence.words)):
        if {(pair := sentence.at(index).upper())[:3], pair[3:]} <= _CODES:  # "EURUSD"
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
    if code := _BY_COUNTRY.get((before, unit)):
        return Found(code, index - 1 - (sentence.at(index - 2) in ("new", "hong", "sri", "south")), index + 1)
    if code := _BY_COUNTRY.get((sentence.at(index + 1), unit)):
        return Found(code, index, index + 2)
    if unit in _ALSO_WORDS and word.lower != "reais" and not before[:1].isdigit():
        return None
    # "Fijian dollars" are not the usual ones.
    foreign = before.isalpha() and before.endswith(("an", "ese", "ish", "i")) and before not in ("an", "than", "i")
    return Found(None if foreign else _DEFAULT_CODES.get(unit), index, index + 1)
