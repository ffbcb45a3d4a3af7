"""What the probe assumes of other projects' interfaces, against their own headers."""

import re
import subprocess
from pathlib import Path

import pytest
import rig

from rungauge.probe import library
from rungauge.profiling.native import perf

NATIVE = Path(library.PATH).with_name("native")


def assert_in_c(headers, claims, *flags, compiler="gcc"):
    lines = [f"#include <{header}>" for header in (*headers, NATIVE / "abi.h")]
    lines += [f'_Static_assert((long)({a}) == (long)({b}), "{a}");' for a, b in claims]
    Path("check.c").write_text("\n".join(lines))
    words = [rig.need(compiler), "-fsyntax-only", "-w", *flags, "check.c"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def fields(ours, theirs, **names):
    return [(f"offsetof(struct {ours}, {a})", f"offsetof({theirs}, {b})") for a, b in names.items()]


def listed(macro):
    body = re.search(rf"#define {macro}\(F\)(.*?[^\\])\n", (NATIVE / "abi.h").read_text(), re.S)[1]
    return re.findall(r"F\((\w+), ([-\w]+)\)", body)


def test_cupti():
    flags = rig.nvidia_headers()
    headers = (path for flag in flags for path in Path(flag[2:]).glob("cupti_activity*.h"))
    versions = set(
        re.findall(r"} (CUpti_Activity\w+?)(\d+);", "".join(map(Path.read_text, headers)))
    )
    place = {"device": "deviceId", "stream": "streamId", "start": "start", "end": "end"}
    copy = {**place, "bytes": "bytes", "correlation": "correlationId"}
    claims = []
    for record, version in versions:
        theirs, since_cuda_11 = record + version, int(version) >= 5
        if record == "CUpti_ActivityKernel" and since_cuda_11:
            claims += fields(
                "cupti_kernel", theirs, **place, correlation="correlationId", name="name"
            )
        elif record == "CUpti_ActivityMemcpy":
            claims += fields("cupti_transfer", theirs, **copy, direction="copyKind") * (
                version != "2"
            )
        elif record == "CUpti_ActivityMemset":
            claims += fields("cupti_transfer", theirs, **copy)
        elif record == "CUpti_ActivityMemcpyPtoP":
            claims += fields("cupti_transfer", theirs, **place, peer_correlation="correlationId")
    assert len(claims) > 70
    call = {"site": "callbackSite", "function": "functionName", "correlation": "correlationId"}
    claims += fields("cupti_call", "CUpti_CallbackData", **call)
    claims += [
        ("ACTIVITY_KERNEL", "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"),
        ("ACTIVITY_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMCPY"),
        ("ACTIVITY_MEMSET", "CUPTI_ACTIVITY_KIND_MEMSET"),
        ("ACTIVITY_PEER_COPY", "CUPTI_ACTIVITY_KIND_MEMCPY2"),
        ("DOMAIN_DRIVER", "CUPTI_CB_DOMAIN_DRIVER_API"),
        ("DOMAIN_RUNTIME", "CUPTI_CB_DOMAIN_RUNTIME_API"),
        ("API_ENTER", "CUPTI_API_ENTER"),
        ("FLUSH_FORCED", "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED"),
        ("COPY_PEER", "CUPTI_ACTIVITY_MEMCPY_KIND_PTOP"),
    ]
    assert_in_c(["cupti.h"], claims, *flags)


def test_nvtx(tmp_path):
    claims = [(place, f"NVTX_CBID_CORE_{name}") for name, place in listed("NVTX_CORE")]
    claims += [(place, f"NVTX_CBID_CORE2_{name}") for name, place in listed("NVTX_DOMAINS")]
    claims += fields(
        "nvtx_attributes", "nvtxEventAttributes_t", message="message", message_type="messageType"
    )
    claims += [
        ("NO_PUSH_POP_TRACKING", "NVTX_NO_PUSH_POP_TRACKING"),
        ("MESSAGE_WIDE", "NVTX_MESSAGE_TYPE_UNICODE"),
    ]
    assert_in_c(["nvtx3/nvToolsExt.h"], claims, *rig.nvidia_headers())

    job = rig.record(tmp_path, [rig.build("gcc", "ranges_nvtx.c", *rig.nvidia_headers())])
    nested = """SELECT e.name, p.name, count(*) FROM events e JOIN events p ON p.id = e.parent
                WHERE e.duration_ns >= 1e7 GROUP BY ALL ORDER BY ALL"""
    assert job.rows(nested) == [("outer", "whole", 3), ("registered", "outer", 3)]


def test_opencl():
    claims = [
        (f"8 * {at}", f"offsetof(cl_icd_dispatch, {name})") for name, at in listed("OPENCL_ENTRIES")
    ]
    claims += [(value, f"CL_{name}") for name, value in listed("OPENCL_CONSTANTS")]
    assert len(claims) > 40
    assert_in_c(["CL/cl_layer.h"], claims, "-DCL_TARGET_OPENCL_VERSION=300")


def test_ompt():
    callbacks = ("parallel_begin", "parallel_end", "implicit_task", "sync_region")
    claims = [(f"OMPT_{name.upper()}", f"ompt_callback_{name}") for name in callbacks]
    claims += [
        (name.upper(), name)
        for name in (
            "ompt_scope_begin",
            "ompt_scope_end",
            "ompt_task_initial",
            "ompt_parallel_league",
        )
    ]
    claims += [
        (f"OMPT_SYNC_{name.upper()}", f"ompt_sync_region_{name}")
        for name in ("taskwait", "reduction")
    ]
    claims += [("OMPT_SYNC_IMPLICIT_PARALLEL", "ompt_sync_region_barrier_implicit_parallel")]
    assert_in_c(["omp-tools.h"], claims, compiler="clang-14")


@pytest.mark.parametrize("name", perf.COUNTERS)
def test_counter_numbers(name):
    theirs = {
        "cycles": "HW_CPU_CYCLES",
        "branches": "HW_BRANCH_INSTRUCTIONS",
        "page-faults": "SW_PAGE_FAULTS",
        "major-faults": "SW_PAGE_FAULTS_MAJ",
    }.get(name, "HW_" + name.upper().replace("-", "_"))
    kind = "PERF_TYPE_HARDWARE" if theirs.startswith("HW") else "PERF_TYPE_SOFTWARE"
    counter = perf.COUNTERS[name]
    assert_in_c(
        ["linux/perf_event.h"], [(counter.type, kind), (counter.config, f"PERF_COUNT_{theirs}")]
    )
