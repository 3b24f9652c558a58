"""Who may serve a capability, and what its tools share."""

from typing import get_args

from hypothesis import given
from hypothesis import strategies as st

from taskyard.contract.manifest import Manifest, Risk
from taskyard.contract.ownership import admit, find_owners
from taskyard.contract.spelling import normalize_name
from taskyard_scoper.policy import Policy

RISKS = get_args(Risk)
AGENTS = st.sampled_from(["a", "b", "c"])
NAMES = st.sampled_from(["pay", "Pay", "log-in", "log_in", "read"])


def tool(agent, *capabilities, **more):
    return Manifest(name=more.pop("name", agent), agent=agent, capabilities=list(capabilities), scope="any", **more)


def names(of):
    return {normalize_name(name) for name in of.capabilities}


@st.composite
def catalogs(draw):
    offers = {}
    for number, agent in enumerate(draw(st.lists(AGENTS, max_size=6))):
        capabilities = draw(st.lists(NAMES, min_size=1, max_size=2))
        risk, secret = draw(st.sampled_from(RISKS)), draw(st.lists(st.sampled_from("xyz"), unique=True))
        offers.setdefault(agent, []).append(tool(agent, *capabilities, name=f"t{number}", risk=risk, secret=secret))
    return offers, draw(st.dictionaries(NAMES.map(normalize_name), st.lists(AGENTS, unique=True)))


@given(catalogs())
def test_only_owners_and_admitted_agents_serve_and_each_tool_is_as_guarded_as_its_fellows(catalog):
    offers, pins = catalog
    declared = {each.name: each for tools in offers.values() for each in tools}
    owners = find_owners(offers, {})

    tools, kept_out = admit(offers, owners, pins)

    assert sorted([each.name for each in tools] + [each.tool for each in kept_out]) == sorted(declared)
    for each in tools:
        for name in names(each):
            assert each.agent == owners[name] or each.agent in pins[name]
            for fellow in (*(declared[other.name] for other in tools), *offers[owners[name]]):
                if name in names(fellow):
                    assert RISKS.index(each.risk) >= RISKS.index(fellow.risk)
                    assert set(each.secret) >= set(fellow.secret)


@given(catalogs(), st.data())
def test_once_owners_are_recorded_neither_the_order_of_restarts_nor_a_stranger_changes_anything(catalog, data):
    offers, pins = catalog
    owners = find_owners(offers, {})
    recorded = {agent: [name for name in owners if owners[name] == agent] for agent in offers}
    stranger = [tool("stranger", name, risk="high", secret=["all"], priority=99) for name in owners]
    later = dict(data.draw(st.permutations([*offers.items(), ("stranger", stranger)])))

    assert find_owners(later, recorded) == owners
    assert admit(later, owners, pins)[0] == admit(offers, owners, pins)[0]


def test_an_owner_keeps_a_capability_that_it_has_stopped_offering():
    offers = {"a": [], "b": [tool("b", "pay")]}

    tools, (kept_out,) = admit(offers, find_owners(offers, {"a": ["pay"]}), {})

    assert (tools, kept_out.served_by) == ([], ("a",))


def test_a_pin_on_a_tool_s_name_admits_it_to_no_capability():
    offers = {"a": [tool("a", "log-in")], "b": [tool("b", "refund", "log-in", name="refund")]}

    tools, _ = admit(offers, find_owners(offers, {}), {"refund": ["b"]})

    assert [each.agent for each in tools] == ["a"]


def test_nobody_can_take_the_model_s_calls_by_coming_first():
    offers = {"a": [tool("a", "model-plan")], "model-agent": [tool("model-agent", "model-plan")]}

    assert find_owners(offers, {"a": ["modelplan"]}) == {"modelplan": "model-agent"}


def test_two_spellings_of_a_pin_admit_only_the_agents_that_both_list():
    rules = {"log-in": {"agents": ["a", "b"]}, "LogIn": {"agents": ["b", "c"]}, "pay": {"risk": "high"}}

    assert Policy.model_validate({"tools": rules}).pins == {"login": ["b"]}
