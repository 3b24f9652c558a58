"""Reads inputs that say where: email addresses, URLs, places and time zones."""

from taskyard_router.inputs.reader import FillState, Reader, Slot
from taskyard_router.text.names import find_places, find_runs
from taskyard_router.text.sentence import Found, covered


class EmailReader(Reader):
    kind = "email"
    hints = ("email",)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        return state.assign(slot, state.sentence.search(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"))


class UrlReader(Reader):
    kind = "url"
    hints = ("url", "uri", "link")

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        return state.assign(slot, state.sentence.search(r"\bhttps?://\S*[^\s.,;!?)\"']"))


class PlaceReader(Reader):
    kind = "place"
    hints: tuple[str, ...] = ("place", "location", "city", "town", "country", "destination", "origin")
    advice = "Name a place."
    preposition = "in"
    always_scored = True

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        taken = state.taken | covered(state.features.days)
        if state.peers(slot):
            return state.assign(slot, find_runs(state.sentence, state.tool.cues, taken))
        return find_places(state.sentence, state.tool.cues, taken)


class TimeZoneReader(PlaceReader):
    kind = "timezone"
    hints = ("timezone", "zone", "tz")
    advice = ""

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        zone = r"(?i)\b(?:utc|gmt) ?(?:[+-] ?\d[\d:]*)?(?<! )(?!\w)|\b[a-z]+(?:/[a-z][\w+-]+)+"
        return state.assign(slot, state.sentence.search(zone)) or super().read(state, slot)
