import os
import sys

import pytest
import rig
from pytest import approx
from sweeps import summary

import rungauge


@pytest.mark.alone
def test_a_quota_a_sandbox_and_an_affinity():
    """The sandbox hides rungauge itself, which a worker must not need."""
    sandbox = [rig.need("bwrap"), "--dev-bind", "/", "/", "--tmpfs", rig.ROOT / "src"]
    envs = {"host": [], "half": [rig.need("cpulimit"), "-q", "-f", "-l", "50", "--"]}
    envs["box"] = [*sandbox, "taskset", "-c", min(os.sched_getaffinity(0))]
    found = summary("launch", env=envs, threads=1, runs=1)
    half, box = found.comparisons
    assert 1 / half.ratio == approx(0.5, abs=0.15)
    assert box.ratio < half.ratio
    host, _, inside = found.settings[0].environments
    assert (inside.container, inside.cpus) == ("bubblewrap", 1)
    assert host.container != "bubblewrap"


def test_an_environment_that_cannot_run_the_worker_is_refused():
    with pytest.raises(
        rungauge.RungaugeError, match=r"under --env box.*No such file.*--python box="
    ):
        rungauge.bench("launch", env=["box=env", "other="], python="box=/absent/python")
    with pytest.raises(rungauge.RungaugeError, match="need PyTorch"):
        rungauge.bench("launch", python=rig.interpreter("3.10"))
    assert not os.listdir()


def test_commands_run_where_there_is_no_python():
    found = summary(command="true", env="bare=env", python="bare=/absent/python", runs=1)
    assert [result.status for result in found.results] == ["ok", "ok"]
    assert [own.cpus is None for own in found.settings[0].environments] == [False, True]
    assert sys.platform != "linux" or found.settings[0].environments[0].hypervisor
