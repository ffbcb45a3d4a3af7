"""What limits a job, with the evidence, a change to make and what that would save."""

from rungauge.analysis.findings import (
    devices,
    hangs,
    loading,
    memory,
    mpi,
    pauses,
    ranks,
    remedies,
    threads,
)
from rungauge.analysis.findings.finding import Finding
from rungauge.analysis.study import Study

_CHECKS = (
    *(loading.data_loading, ranks.straggler, ranks.uneven_steps, ranks.communication, mpi.mpi),
    *(devices.synchronization, devices.launch_bound, devices.host_bound, threads.threads),
    *(pauses.garbage_collection, pauses.recompilation, pauses.checkpoint, memory.growth),
    *(remedies.optimizer_step, remedies.large_kernels),
)


def findings(study: Study) -> list[Finding]:
    """A hang comes first, and the rest by the time that they would save."""
    found = [finding for check in _CHECKS for finding in check(study)]
    return [*hangs.hangs(study), *sorted(found, key=lambda finding: -(finding.saving_s or 0))]
