"""The words with which a report labels a row that is no record."""

import re
from typing import Literal

from taskyard_knowledge.tables.cells import fold

Label = Literal["total", "in name", "balance", "statistic"]
"""A cell that says only "Total"; one with more words, as "North total" and "Total Wine" have; and two other kinds."""

_LONGEST = 80
_WORD = re.compile(r"[^\W\d]{2}")
_TOTAL = (
    r"(?:sub|sous|grand)?-?tota(?:ls?|le|li|lt|les|is|al|ux)|subtotaal|sums?|summ[ae]|som|somm[ae]|suma|soma"
    r"|(?:zwischen|gesamt|end|del)summ[ae]|(?:ins)?gesamt(?:betrag|ergebnis)?|ergebnis|zusammen|eindtotaal|ensemble"
    r"|razem|ogółem|łącznie|celkem|spolu|součet|összesen|yhteensä|i alt|kokku|kopā|iš viso|ukupno|skupaj|toplam|jumlah"
    r"|итого?|всего|разом|всього|общо|σύνολο|المجموع|الإجمالي|סה\"כ|कुल|รวม|tổng(?: cộng)?"
    r"|合计|总计|小计|合計|總計|総計|小計|합계|총계|소계"
)
_QUALIFIER = r"grand|sub|overall|page|report|account|portfolio|général|general|geral|generale|genel|ara|общий"
_ONLY_TOTAL = re.compile(rf"\W*(?:(?:{_QUALIFIER}) )?(?:{_TOTAL})(?: (?:{_QUALIFIER}))?(?: ?\(.*\))?(?::[\W\d]*|\W*)")
_ALSO_A_NAME = re.compile(r"(?:totals?|sum|summ?a|som|somm?[ae]|ensemble|ergebnis)(?: ?\(.*\))?\.?")
_BALANCE_WORD = r"balance|saldo|solde|kontostand"
_IN_NAME = re.compile(
    rf"\b(?:{_TOTAL}|{_BALANCE_WORD})\b(?!-\w)|^all\b|^(?:overall|net|gross|netto|brutto|amount due)\W*$"
    r"|^(?:both sexes|(?:seiten)?übertrag|vortrag|à reporter|suma y sigue|riporto|a transportar)\b"
    r"|(?:合计|总计|小计|合計|總計|小計)$"
)
_BALANCE = re.compile(
    r"\W*(?:(?:opening|closing|beginning|ending|starting|previous|final|initial|statement) (?:ledger |cash )?balance"
    r"|(?:balance )?(?:brought|carried) forward|balance (?:forward|[bc]/?[fd]|b/fwd|c/fwd)"
    r"|(?:anfangs|end|eröffnungs|schluss|begin|eind)(?:saldo|bestand)|(?:alter|neuer) (?:kontostand|saldo)"
    r"|(?:(?:ending|closing) )?daily (?:ending |closing |ledger )?balance|end of day balance|saldo (?:do dia|del día)"
    r"|tages(?:end)?saldo|dagsaldo|solde du jour|остаток на (?:начало|конец) (?:дня|периода)"
    r"|saldovortrag|(?:ancien|nouveau) solde|solde (?:initial|final|précédent)|(?:in|ut)gående saldo"
    r"|saldo (?:inicial|final|anterior|iniziale|finale|początkowe|końcowe)|(?:входящий|исходящий) остаток|期[初末]余额)"
    r"(?: (?:as of|as at|on|at|am|per|zum|au|al))?[\W\d]*(?:[a-z]{3,9}\W+\d[\W\d]*)?"
)
_STATISTIC = re.compile(
    r"(?:average|avg|mean|median|count|minimum|maximum|durchschnitt|mittelwert|moyenne|promedio)\W*"
)
_GROUP = re.compile(
    r"\*{1,4}|(?:\d{4}\W)?(?:[qh]|quarter |quartal )[1-4](?:\W\d{4})?|[1-4]\. ?quartal|year|ytd|persons"
)
_DERIVED = re.compile(
    r"\W*(?:of which|thereof|davon|darunter|dont|di cui|de l[oa]s (?:cuales|que)|d[oa]s quais|waarvan|varav"
    r"|heraf|hvorav|w tym|z toho|в том числе|из них|其中|うち)\b.*"
    r"|(?:gross|net|operating) (?:operating )?(?:profit|income|loss|earnings)(?: \(loss\))?|ebit(?:da)?|rohertrag"
)


def is_group(cell: str) -> bool:
    """Whether it may stand for the rows round it, as "Q1" and SAP's stars do. It proves nothing unless they add up."""
    return len(cell) <= _LONGEST and bool(_GROUP.fullmatch(fold(cell)))


def is_derived(cell: str) -> bool:
    """Whether its row's amount is in other rows too, as that of "of which overtime" or "Gross profit" is."""
    return len(cell) <= _LONGEST and bool(_DERIVED.fullmatch(fold(cell)))


def label(cell: str) -> Label | None:
    if len(cell) > _LONGEST or not _WORD.search(cell):
        return None
    text = fold(cell)
    if _BALANCE.fullmatch(text):
        return "balance"
    if _IN_NAME.search(text):
        return "total" if _ONLY_TOTAL.fullmatch(text) else "in name"
    return "statistic" if _STATISTIC.fullmatch(text) else None


def is_never_a_name(cell: str) -> bool:
    """Whether it can only label a total, as "Subtotal" and "Total:" can."""
    return label(cell) == "total" and not _ALSO_A_NAME.fullmatch(fold(cell))
