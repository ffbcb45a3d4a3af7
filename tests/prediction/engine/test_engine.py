import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rungauge.prediction import engine
from rungauge.prediction.arrays import offsets


def fair_rates(usage, capacity):
    """Progressive filling, from nothing. `usage` has a row for each flow."""
    rates, growing = np.zeros(len(usage)), np.ones(len(usage), bool)
    while growing.any():
        demand = usage[growing].sum(axis=0)
        room = np.divide(
            capacity - rates @ usage, demand, np.full(len(demand), np.inf), where=demand > 0
        )
        rates[growing] += room.min()
        growing &= ~usage[:, room <= room.min() * (1 + 1e-12) + 1e-15].any(axis=1)
    return rates


def reference(earliest, delay, size, usage, capacity, before):
    finish, left, now = np.full(len(size), np.inf), size.copy(), 0.0
    while np.isinf(finish).any():
        ready = [
            max(own, finish[others].max(initial=0))
            for own, others in zip(earliest, before, strict=True)
        ] + delay
        active = np.flatnonzero((ready <= now) & np.isinf(finish))
        rates = fair_rates(usage[active], capacity)
        until = min(
            (now + left[active] / rates).min(initial=np.inf), ready[ready > now].min(initial=np.inf)
        )
        left[active] -= rates * (until - now)
        finish[active[left[active] <= 1e-11]], now = until, until
    return finish


def problem(seed, flows):
    random = np.random.default_rng(seed)
    links, kinds = random.integers(1, 9), random.integers(1, flows + 1)
    usage = random.choice([0, 0, 0, 1, 1, 0.5, 3], (kinds, links))
    usage[np.arange(kinds), random.integers(0, links, kinds)] = 1
    capacity, route = random.choice([1.0, 2, 2.5], links), random.integers(0, kinds, flows)
    earliest, delay = random.choice([0, 0, 0.5, 3.3], (2, flows))
    size = random.choice([0, 1, 1, 2, random.uniform(0.1, 9)], flows)
    before = [np.flatnonzero(random.random(task) < 1 / flows) for task in range(flows)]
    later = np.repeat(np.arange(flows), list(map(len, before)))
    graph = engine.connect(earliest, delay, size, route, later, np.concatenate(before))
    rows, columns = np.nonzero(usage)
    routes = engine.Routes(capacity, offsets(np.bincount(rows)), columns, usage[rows, columns])
    return graph, routes, usage[route], before


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 40))
def test_it_agrees_with_progressive_filling(seed, flows):
    graph, routes, usage, before = problem(seed, flows)
    expected = reference(graph.earliest, graph.delay, graph.size, usage, routes.capacity, before)
    found = engine.run(graph, routes, kernel=engine.compiled()).finish
    assert found == pytest.approx(expected, rel=1e-8)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 25))
def test_bytes_are_conserved_and_no_link_exceeds_its_capacity(seed, flows):
    graph, routes, usage, _ = problem(seed, flows)
    moments, loads, settle = [], [], engine.events.settle

    def watched(state, now):
        settle(state, now)
        sending = (state.routes["rate"] * state.routes["flows"])[:-1].repeat(np.diff(routes.first))
        moments.append(now)
        loads.append(np.bincount(routes.link, sending * routes.weight, len(routes.capacity)))

    compiled = engine.run(graph, routes, kernel=engine.compiled())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine.events, "settle", watched)
        interpreted = engine.run(graph, routes, kernel=engine.events.run)
    assert (np.array(loads) <= routes.capacity * (1 + 1e-9)).all()
    assert np.diff(moments) @ np.array(loads)[:-1] == pytest.approx(graph.size @ usage, abs=1e-8)
    assert interpreted.finish == pytest.approx(compiled.finish, rel=1e-9)


def test_a_cycle_is_named_without_what_only_waits_for_it():
    nothing = np.zeros(5)
    graph = engine.connect(
        nothing, nothing, nothing, nothing, np.array([0, 2, 3, 4]), np.array([2, 3, 4, 2])
    )
    with pytest.raises(engine.Cycle) as raised:
        engine.run(graph, engine.Routes(nothing, np.zeros(1, int), np.zeros(0, int), np.zeros(0)))
    assert raised.value.tasks == [2, 3, 4]
