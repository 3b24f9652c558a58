"""Recognises a request for the thread's data in another form: a file, a table, a chart or a comparison."""

import re

from taskyard.contract.messages.routing import Extent, Form, RouteReply
from taskyard_router.text.word_lists import word_set

_MAX_CHARS = 200
_FORMS: dict[Form, frozenset[str]] = {
    "csv": word_set("export download csv spreadsheet excel file"),
    "chart": word_set("chart graph plot draw visualize visualise"),
    "table": word_set("table tabulate tabular"),
    "comparison": word_set("compare comparison side"),
}
_PLURAL = word_set("them these those they both comparison")
_BACK_REFERENCES = _PLURAL | word_set("that this it all everything above")
_DATA = word_set("data result results answer answers numbers figures prices output list history quotes")
_GRAMMAR = word_set(
    "can could may would will you i i'd me we us like want need please pls thanks thank ok okay just now then and also "
    "instead again too a an the my of as to in into on for by with one single same last together so far show give "
    "send get have put turn convert make save see display view present format form sheet line let's do"
)


def asks_for_data(text: str, *, has_thread: bool) -> RouteReply | None:
    """The reply, if all of the text asks for earlier data. "Export of wheat" and "a table for two" do not."""
    if len(text) > _MAX_CHARS:
        return None
    plain = text.replace("\u2019", "'").casefold()
    plain = re.sub(
        r"\b(?:all|the|these|those) (?:two|three|four|five|six|\d\d?)\b|\bhow do (?=they|these|those)", " them ", plain
    )
    words = re.findall(r"[\w']+", plain)
    given = set(words)
    if not given <= _BACK_REFERENCES.union(_DATA, _GRAMMAR, *_FORMS.values()):
        return None
    # The form that is asked for follows "as": "show the chart as a table".
    after = max((at for at, word in enumerate(words) if word in ("as", "into", "in")), default=0)
    found = (form for some in (words[after:], words) for form, cues in _FORMS.items() if not cues.isdisjoint(some))
    form = "csv" if given & {"export", "download"} else next(found, None)
    refers = bool(given & _BACK_REFERENCES)
    if form == "csv":  # "Download Excel" may ask for the program.
        is_meant = refers or bool(given & {"export", "csv", "as", "in", "to", "into", "the"})
    else:
        is_meant = (refers or (has_thread and not given & _DATA) or "the" in given) and (
            "side" not in given or "by" in given
        )
    if form is None or not is_meant:
        return None
    extent: Extent = "all" if given & {"all", "everything"} else "last"
    if given & _PLURAL or (form != "csv" and extent == "last"):
        extent = "them"
    return RouteReply(export=True, form=form, extent=extent, sure=True)
