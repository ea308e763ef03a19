"""The carry's decision, and what it learns from setbacks. The receiver here has nothing."""

import socket
import threading
from dataclasses import replace

import numpy as np
import pytest

from afresh.carry.decision import decide
from afresh.carry.exchange import Comparison
from afresh.carry.messages import Setback
from afresh.carry.namespace import NOTEBOOK, Scope, process_fixtures
from afresh.carry.orders import Orders
from afresh.carry.retry import MISHAPS_FORGIVEN, UNCLEAN_ATTEMPTS, CarryError, Setbacks
from afresh.carry.scopes import Root, find_roots
from afresh.pickling.census import Heap
from afresh.pickling.file_guard import FileChangeError
from afresh.pickling.names import Names
from afresh.pickling.packer import Holdings, Terms
from afresh.process.link import Job
from afresh.reset.rescue_limits import Budget
from afresh.session.report import Report

ORDERS = Orders(Job(), stay_clean=True)


def plan_for(variables, orders=ORDERS):
    scopes = {NOTEBOOK: Scope(variables, "")}
    roots, heap = [Root(None), *find_roots(scopes)], Heap(Names())
    heap.walk(process_fixtures(), [], [root.value for root in roots])
    heap.census.match(b"")
    heap.census.conclude(b"", b"", b"")
    terms = Terms(heap.census, heap.names, Holdings(), unhooked=set(orders.unhooked))
    return decide(Comparison(scopes, roots, heap, terms), orders)


def keys(*names):
    return frozenset((NOTEBOOK, name) for name in names)


def labels(plan, numbers):
    return [plan.label_of(number) for number in numbers]


@pytest.fixture
def variables(tmp_path):
    with open(tmp_path / "log", "w") as log, socket.socket() as connection:
        numbers = [1, 2]
        yield {
            "table": {"numbers": numbers},
            "numbers": numbers,
            "limit": 5,
            "lock": threading.Lock(),
            "log": log,
            "job": {"log": log},
            "client": {"link": connection},
            "connection": connection,
        }


@pytest.mark.parametrize(
    ("changes", "released", "last"),
    [
        ({}, {"connection", "client"}, ["log", "job"]),
        ({"keep": frozenset(["job"])}, {"connection", "client"}, ["job", "log"]),
        ({"keep": frozenset(["connection"])}, {"connection", "client"}, ["log", "job"]),
        ({"last": keys("lock")}, {"connection", "client"}, ["lock", "log", "job"]),
        ({"postponed": keys("limit")}, {"connection", "client"}, ["log", "job", "limit"]),
        ({"dropped": {(NOTEBOOK, "log"): "why"}}, {"connection", "client", "log"}, ["job"]),
    ],
    ids=["plain", "kept", "unkeepable", "unclean", "postponed", "dropped"],
)
def test_what_goes_and_when(variables, changes, released, last):
    plan = plan_for(variables, replace(ORDERS, **changes))
    assert set(Report.of(plan, "cell 1").released) == released
    assert labels(plan, plan.manifest.last) == last
    going = labels(plan, plan.manifest.first + plan.manifest.last)
    assert sorted(going) == sorted(variables.keys() - released)
    assert plan.manifest.bindings[NOTEBOOK].keys() == set(going)


def test_constants_are_loaded_before_what_may_use_them(variables):
    plan = plan_for(variables)
    assert labels(plan, plan.manifest.first) == ["limit", "table", "numbers", "lock"]


def test_a_loss_is_traced_to_its_place(variables):
    report = Report.of(plan_for(variables), "cell 1")
    assert report.released["client"] == "it holds a socket, at client['link']"
    assert report.keepable == []


@pytest.mark.parametrize(
    ("available", "dropped"), [(9000, None), (6000, {"large"}), (2000, {"large", "medium"})]
)
def test_a_rescue_that_is_short_of_memory_leaves_out_the_largest(available, dropped):
    small, medium, large = (np.zeros(size, "uint8") for size in (1000, 2000, 4000))
    plan = plan_for({"small": small, "large": large, "medium": medium, "view": small[::2]})
    revised = Budget(available, is_retry=True)(plan, ORDERS)
    assert (revised and revised.dropped.keys()) == (dropped and keys(*dropped))


@pytest.mark.parametrize(
    ("setback", "force", "field", "expected"),
    [
        (Setback(None, root=1), False, "last", keys("a")),
        (Setback("boom", root=1), True, "dropped", keys("a")),
        (Setback("boom", root=1, may_be_chance=True), True, "dropped", keys()),
        (
            Setback("no", root=2, refusal=FileChangeError("empty x", set())),
            False,
            "dropped",
            keys("b"),
        ),
    ],
    ids=["unclean", "forced", "killed", "would change a file"],
)
def test_a_setback_revises_the_orders(setback, force, field, expected):
    revised = Setbacks(force=force).revise(ORDERS, plan_for({"a": [1], "b": [2]}), setback)
    assert set(getattr(revised, field)) == expected


def test_without_force_a_failure_stops_the_carry_once_loading_it_last_has_failed_too():
    variables, setbacks = {"a": [1], "b": [2]}, Setbacks(force=False)
    orders = replace(ORDERS, last=keys("b"))
    orders = setbacks.revise(orders, plan_for(variables, orders), Setback("boom", root=1))
    assert orders.postponed == keys("a")
    with pytest.raises(CarryError, match=r"a could not be loaded in the new context \(boom\)"):
        setbacks.revise(orders, plan_for(variables, orders), Setback("boom", root=1))


def test_patience_runs_out():
    setbacks, orders, clean = Setbacks(force=True), ORDERS, []
    for _ in range(UNCLEAN_ATTEMPTS):
        orders = setbacks.revise(orders, None, Setback(None))
        clean.append(orders.stay_clean)
    assert clean == [True] * (UNCLEAN_ATTEMPTS - 1) + [False]

    trusted, killed = [], Setback("its process was killed", may_be_chance=True)
    with pytest.raises(CarryError, match="the new context failed"):
        for _ in range(100):
            orders = setbacks.revise(orders, None, killed)
            trusted.append(orders.trust_host)
    assert trusted == [True] * (MISHAPS_FORGIVEN + 1) + [False]
