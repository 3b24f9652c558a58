"""Capabilities by name, known and unknown."""

from hypothesis import given
from hypothesis import strategies as st

from taskyard.contract.manifest import Manifest
from taskyard_router.catalog.capabilities import Directory
from taskyard_router.catalog.index import Index
from taskyard_router.ranking.unknown import MAX_COMPARED, route_unknown


def tool(name, capability="stock-quote", **more):
    return Manifest(name=name, scope="s", capabilities=[capability], **more)


@given(st.permutations([tool("b", priority=5), tool("c"), tool("a", "Stock_Quote"), tool("d", priority=-1)]))
def test_tools_rank_by_priority_however_they_arrive(tools):
    assert [each.name for each in Directory(tools).find("STOCK quote").tools] == ["b", "a", "c", "d"]


def test_an_unknown_capability_lists_the_nearest(built_in):
    directory = Directory(built_in)
    routes, warnings = route_unknown(directory, ["stock-qoute"], None)
    route = routes["stock-qoute"]
    assert (directory.find("stock-qoute"), route.tools, route.error.code, warnings) == (None, [], "no_tool", [])
    assert "The nearest are: stock-quote," in route.error.message


def test_only_so_many_unknown_capabilities_are_compared(built_in):
    routes, _ = route_unknown(Directory(built_in), [f"thing-{number}" for number in range(1000)], None)
    assert [route.error.code for route in routes.values()] == ["no_tool"] * 1000
    assert sum("The nearest are" in route.error.message for route in routes.values()) == MAX_COMPARED


def test_semantic_takes_the_nearest_only_if_it_is_near_and_low_risk(model, built_in):
    tools = [*built_in, tool("refund", "refund-order", risk="high"), tool("paid", "weather", priority=9)]
    names = ["weather-forecast", "share_price", "calculater", "launch-rocket", "refund"]
    routes, warnings = route_unknown(Directory(tools), names, Index(tools, model))
    chosen = [[each.name for each in route.tools] or route.error.code for route in routes.values()]
    assert chosen == [["open-meteo-weather"], ["yahoo-quote"], ["calculator"], "no_tool", "no_tool"]
    assert len(warnings) == 3
