"""A list of flows over given links, which needs no cluster."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from rungauge.errors import RungaugeError
from rungauge.prediction import documents, engine
from rungauge.prediction.arrays import expand, offsets, totals
from rungauge.run.predictions import Forecast, LinkUse, Prediction, Span

Name = int | str
Amount = Annotated[float, Meta(ge=0, le=1e24)]
_SHOWN = 2000


class _Link(Struct, forbid_unknown_fields=True, gc=False):
    id: Name
    capacity: Annotated[float, Meta(ge=1e-9, le=1e24)]
    latency: Amount = 0.0


class _Flow(Struct, forbid_unknown_fields=True, gc=False):
    id: Name
    route: tuple[Name, ...]
    bytes: Amount
    start: Amount = 0.0
    after: tuple[Name, ...] = ()
    finish: float | None = None  # A reference answer, which is not read.


class FlowList(Struct):
    links: list[_Link]
    flows: Annotated[list[_Flow], Meta(min_length=1, max_length=engine.MOST_TASKS)]


def read(text: str, path: Path) -> FlowList:
    try:
        return msgspec.json.decode(text, type=FlowList)
    except msgspec.ValidationError as error:
        raise documents.explain(error, msgspec.json.decode(text), FlowList, path) from None


def _places(names: list[Name], what: str, path: Path) -> dict[Name, int]:
    places = {name: at for at, name in enumerate(names)}
    if len(places) < len(names):
        [(name, _)] = Counter(names).most_common(1)
        raise RungaugeError(f"{path}: two {what} have the id {name!r}. Give each its own.")
    return places


def build(listed: FlowList, path: Path) -> tuple[engine.Graph, engine.Routes]:
    flows = listed.flows
    links = _places([link.id for link in listed.links], "links", path)
    places = _places([flow.id for flow in flows], "flows", path)
    distinct: dict[tuple[Name, ...], int] = {}
    route = np.array([distinct.setdefault(flow.route, len(distinct)) for flow in flows])
    try:
        crossed = [Counter(links[name] for name in names) for names in distinct]
        earlier = np.array([places[name] for flow in flows for name in flow.after], np.int64)
    except KeyError as error:
        [name] = error.args
        lost_link = name not in links and any(name in names for names in distinct)
        flow = next(flow for flow in flows if name in (flow.route if lost_link else flow.after))
        raise RungaugeError(
            f"{path}: flow {flow.id!r} names {'link' if lost_link else 'flow'} {name!r}, which is "
            "not listed. Add it, or correct the id."
        ) from None
    counts = np.array([len(hops) for hops in crossed])
    routes = engine.Routes(
        np.array([link.capacity for link in listed.links]),
        offsets(counts),
        np.array([link for hops in crossed for link in hops], np.int64),
        np.array([times for hops in crossed for times in hops.values()], np.float64),
    )
    latencies = np.array([link.latency for link in listed.links])[routes.link] * routes.weight
    graph = engine.connect(
        np.array([flow.start for flow in flows]),
        totals(expand(counts)[0], latencies, len(counts))[route],
        np.array([flow.bytes for flow in flows]),
        route,
        expand(np.array([len(flow.after) for flow in flows]))[0],
        earlier,
    )
    return graph, routes


def predict(listed: FlowList, path: Path) -> Forecast:
    graph, routes = build(listed, path)
    try:
        times = engine.run(graph, routes)
    except engine.Cycle as cycle:
        names = [repr(listed.flows[task].id) for task in (*cycle.tasks[:8], cycle.tasks[0])]
        raise RungaugeError(
            f"{path}: flows wait for each other in a cycle: {' after '.join(names)}. Remove one "
            'of these from its "after".'
        ) from None
    end_s, counts = float(times.finish.max()), np.diff(routes.first)
    sent = totals(graph.route.astype(np.int64), graph.size, len(counts))
    carried = totals(routes.link, sent.repeat(counts) * routes.weight, len(routes.capacity))
    prediction = Prediction(ranks=0, architecture="flows", step_s=end_s)
    if carried.any():
        shares = carried / routes.capacity / end_s
        at = int(shares.argmax())
        prediction.limiting_link = name = f"link {listed.links[at].id}"
        figures = (routes.capacity[at], carried[at], shares[at], shares[carried > 0].mean())
        prediction.links = [
            LinkUse("link", int(np.count_nonzero(carried)), name, *map(float, figures))
        ]
    shown = zip(listed.flows[:_SHOWN], times.start.tolist(), times.finish.tolist(), strict=False)
    return Forecast(
        source=path.name,
        predictions=[prediction],
        assumptions=["A flow waits for its links' latencies, and then shares them max-min fairly."],
        finish_s=times.finish.tolist(),
        timeline=[
            Span(0, f"flow {flow.id}", start, end, None, flow.bytes) for flow, start, end in shown
        ],
    )
