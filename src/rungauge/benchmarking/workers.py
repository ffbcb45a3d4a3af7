"""Takes samples of workloads, each in a process of its own."""

import sys
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import partial

import msgspec

from rungauge.benchmarking import catalogue, children, hosts, surveys, talks
from rungauge.benchmarking.children import Nursery, Parent
from rungauge.benchmarking.options import Env, Plan
from rungauge.benchmarking.talks import Silence, Start, Talk
from rungauge.benchmarking.worker.wire import Fields
from rungauge.formats import mllog
from rungauge.run.benchmark import Case, Sample

_TIMEOUT_S = 900
_MARGIN = 0.9  # Of the memory, in a trial: no two processes need quite the same.

Taken = tuple[list[Sample], list[str]]  # One for each tenant, and the lines of an MLPerf log.


class Trial(Enum):
    """Of whether a batch fits."""

    BRIEF = "two steps"
    STEADY = "a whole sample"


def _imports(plan: Plan) -> list[str]:
    chosen = set(plan.workloads)
    trains = not chosen or chosen - {*catalogue.CEILINGS, *catalogue.COLLECTIVES}
    return [".measuring", *["torch._dynamo"] * bool(trains)]


def _sample(message: Fields) -> tuple[Sample, list[str]]:
    sample = msgspec.convert(message, Sample)
    lines = [mllog.line(mllog.Event(**event)) for event in message.get("events", ())]
    for logged in mllog.runs(lines):
        kept = {"threads": sample.threads, "peak_memory_bytes": sample.peak_memory_bytes}
        sample = msgspec.structs.replace(logged.sample, **kept)
    return sample, lines


class Workers:
    """Forking spares each sample PyTorch's import. A prefix may act only on the very process that
    it started, as cpulimit does; so where environments are compared, every process is new."""

    def __init__(self, nursery: Nursery, plan: Plan) -> None:
        self._nursery, self._plan, self._hosts = nursery, plan, hosts.available(plan)
        self._envs = {env.name: env for env in plan.envs}
        self._parent: Parent | None = None
        if len(plan.envs) == 1 and sys.platform == "linux" and not plan.cold:
            self._parent = Parent(nursery, plan.envs[0].python, _imports(plan))
        request = {"kind": "describe", "torch": True}
        self.surveys = [
            surveys.survey(nursery, env, self._start(env, request), with_torch=True)
            for env in plan.envs
        ]

    def close(self) -> None:
        if self._parent:
            self._parent.close()

    def _start(self, env: Env, request: Fields, tenant: int = 0) -> Start:
        if self._parent and self._parent.serves:
            return partial(self._parent.fork, request)
        return partial(
            self._nursery.start, env.around(children.worker(env.python, request), tenant)
        )

    def together(self, case: Case) -> Case:
        """Equal for the cases that one process measures in turn, since starting it is dear."""
        forks = self._parent and self._parent.serves
        if self._plan.soak_s or case.mode not in ("collective", *([] if forks else ["ceiling"])):
            return case
        return msgspec.structs.replace(case, workload="", precision=None, size_bytes=None)

    def _threads(self, case: Case) -> int | None:
        """On a CPU, a device or a tenant is an equal share of the cores. In a sweep over devices
        it is the same share at every count, or there would be nothing to scale."""
        if case.threads or case.device != "cpu":
            return case.threads
        local = (case.devices or 1) // case.nodes
        sharers = case.tenants * (max(self._plan.devices, default=local) if case.scaling else local)
        return max(1, self.surveys[list(self._envs).index(case.env)].threads // sharers)

    def _starts(self, case: Case, request: Fields) -> list[Start]:
        env = self._envs[case.env]
        if case.devices == 1:
            return [self._start(env, request, tenant) for tenant in range(case.tenants)]
        rank = children.worker(env.python, request)
        launchers = hosts.launchers(env.python, case.devices or 1, case.nodes, self._hosts)
        commands = [env.around([*launcher, *rank]) for launcher in launchers]
        if case.nodes > 1:
            commands = list(map(self._hosts.reach, self._hosts.names, commands))
        return [partial(self._nursery.start, words) for words in commands]

    def take(
        self, cases: Sequence[Case], round_: int, usual_s: float | None, trial: Trial | None = None
    ) -> Iterator[Taken]:
        """In order, up to the first that fails. `usual_s` is how long these took before."""
        plan, first = self._plan, cases[0]
        patience_s = _TIMEOUT_S if usual_s is None else talks.patience_s(usual_s)
        timeout_s = (plan.timeout_s or patience_s + 10 * plan.seconds) + (plan.soak_s or 0)
        request = {
            "kind": "measure",
            "cases": [msgspec.structs.asdict(case) for case in cases],
            "seed": round_,
            "seconds": 0 if trial is Trial.BRIEF else plan.seconds,
            "soak_s": None if trial else plan.soak_s,
            "memory_share": _MARGIN if trial else 1,
            "threads": self._threads(first),
            "memory_bytes": plan.memory_bytes,
            "sharers": first.tenants * (first.devices or 1) // first.nodes,
            "count_flops": usual_s is None,
            "timeout_s": len(cases) * timeout_s + 5,
        }
        with Talk(self._nursery, self._starts(first, request)) as talk:
            so_far: dict[int, Sample] = {}
            try:
                yield from _listen(talk, cases, timeout_s, so_far)
            except Silence as error:
                yield [Sample(outcome=error.outcome, message=str(error))], []
            except KeyboardInterrupt:
                if len(so_far) == first.tenants:
                    yield list(so_far.values()), []
                raise


def _listen(
    talk: Talk, cases: Sequence[Case], timeout_s: float, so_far: dict[int, Sample]
) -> Iterator[Taken]:
    """`so_far` gets what each tenant has to show of a soak that is under way."""
    messages, tenants = talk.messages(timeout_s, quiet=cases[0].nodes - 1), cases[0].tenants
    for done, _ in enumerate(cases, 1):
        ready, samples, log = 0, list[Sample](), list[str]()
        while len(samples) < tenants:
            place, message = next(messages)
            if message["kind"] == "ready":
                if (ready := ready + 1) == tenants:
                    talk.tell_all()
                continue
            sample, log = _sample(message)
            sample.tenant = place if tenants > 1 else 0
            if message["kind"] == "so far":
                so_far[sample.tenant] = sample
                continue
            if sample.outcome != "ok":
                yield [sample], log
                return
            samples.append(sample)
        so_far.clear()
        talk.tell_all()
        if done == len(cases):
            talk.wait(10)
        yield samples, log
