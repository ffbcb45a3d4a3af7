"""Import, summary and report at scale, and findings' estimates against what fixing saves.

`ranks` needs RUNGAUGE_CORPUS, and HTA_PYTHON: a Python with HolisticTraceAnalysis.
`gpu_findings` needs an NVIDIA GPU.
"""

import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from subprocess import DEVNULL

import psutil
from harness import BIN, ROOT, main, profile, rounds, row, run

import rungauge

sys.path.append(str(ROOT / "tests"))
import rig
import traces

RUNGAUGE = [sys.executable, "-m", "rungauge"]
HTA = """from hta.trace_analysis import TraceAnalysis
found = TraceAnalysis(trace_dir="traces")
found.get_temporal_breakdown(visualize=False)
found.get_gpu_kernel_breakdown(visualize=False)
found.get_comm_comp_overlap(visualize=False)
print("done")"""
PAN = """() => new Promise((done) => {
  const began = performance.now();
  let frames = 0;
  (function frame() {
    document.body.dispatchEvent(new KeyboardEvent("keydown",
        {code: frames % 8 < 4 ? "KeyD" : "KeyA", bubbles: true}));
    ++frames < 120 ? requestAnimationFrame(frame) : done(frames / (performance.now()
        - began) * 1000);
  })();
})"""


def seconds(*words):
    began = time.perf_counter()
    subprocess.run(list(map(str, words)), capture_output=True, check=True)
    return time.perf_counter() - began


def peak_bytes(*words):
    """The most that it and its children hold at once. A page that they share counts once."""
    peak = 0
    with psutil.Popen(list(map(str, words)), stdout=DEVNULL, stderr=DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.02)
    return peak


def medians(results):
    return map(statistics.median, zip(*results, strict=True))


def ranks(count):
    """One real rank's steps, repeated to 35 MB and written as eight ranks, in Kineto's layout."""
    document = json.loads(
        gzip.decompress(traces.corpus("kineto/a100_ddp_rank0.json.gz").read_bytes())
    )
    events = [event for event in document["traceEvents"] if event["ph"] == "M"]
    for repeat in range(4):
        for event in json.loads(json.dumps(document["traceEvents"])):
            if event["ph"] != "M":
                event["ts"] = round(event["ts"] + repeat * 700_000, 3)
                for holder, key in ((event, "id"), (event.get("args", {}), "correlation")):
                    holder |= {key: holder[key] + repeat * 10**6} if key in holder else {}
                if event["name"].startswith("ProfilerStep#"):
                    event["name"] = f"ProfilerStep#{int(event['name'][13:]) + 3 * repeat}"
                events.append(event)
    Path("traces").mkdir()
    body = ",\n  ".join(json.dumps(event) for event in events)
    for rank in range(8):
        header = json.dumps(
            {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": 8}}, indent=1
        )
        Path(f"traces/rank{rank}.json").write_text(f'{header[:-2]},\n"traceEvents": [\n{body}\n]}}')
    size = sum(file.stat().st_size for file in Path("traces").iterdir())
    commands = {
        "ours": [*RUNGAUGE, "import", "traces", "-o", "run", "--force"],
        "peer": [os.environ["HTA_PYTHON"], "-c", HTA],
    }
    times = rounds(
        {name: partial(seconds, *words) for name, words in commands.items()}, min(count, 5)
    )
    ours_s, peer_s = map(statistics.median, times.values())
    ours, peer = (peak_bytes(*words) for words in commands.values())
    label = f"import and summary of 8 ranks, {size / 1e6:.0f} MB"
    row(label, "5× faster", f"{ours_s:.1f} s, {peer_s / ours_s:.1f}×", f"HTA {peer_s:.1f} s")
    row(
        "its memory",
        "half the peer's",
        f"{ours / 1e6:.0f} MB, {ours / peer:.0%}",
        f"HTA {peer / 1e6:.0f} MB",
    )
    shutil.rmtree("traces")


def write_trace(path, events, rank=0):
    """Steps of 1,000 kernels, each with a launch, two operators and irregular times."""
    random, now, launch = Random(rank), 1000.0, 0
    line = (
        '{{"ph": "X", "cat": "{}", "name": "{}", "pid": {}, "tid": {}, '
        '"ts": {:.3f}, "dur": {:.3f}, "args": {{{}}}}},\n'
    ).format
    shapes = (
        '"External id": 1234567, "Input Dims": [[64, 256, 56, 56], [256]], "Input type": '
        '["float", "float"]'
    )
    with open(path, "w") as file:
        file.write(f'{{"distributedInfo": {{"rank": {rank}}}, "traceEvents": [\n')
        for step in range(events // 4000):
            began = now
            for place in range(1000):
                launch, length, kind = launch + 1, random.uniform(10, 40), place * 7 % 60
                outer = f"MmBackward{kind}" if place > 400 else f"aten::outer{kind}"
                link = f'"correlation": {launch}, "device": 0, "stream": 7'
                file.write(
                    line("cpu_op", outer, 5, 5, now, length, shapes)
                    + line(
                        "cpu_op",
                        f"aten::inner{kind}",
                        5,
                        5,
                        now + random.random(),
                        length - 2 - random.random(),
                        shapes,
                    )
                    + line(
                        "cuda_runtime",
                        "cudaLaunchKernel",
                        5,
                        5,
                        now + 2 + random.random(),
                        3 + random.random(),
                        link,
                    )
                    + line(
                        "kernel",
                        f"void kernel{kind}<float, 4>(float*, int)",
                        0,
                        7,
                        now + 8 + random.random(),
                        length * random.uniform(0.5, 0.9),
                        link,
                    )
                )
                now += length + random.random()
            file.write(
                line("user_annotation", f"ProfilerStep#{step + 1}", 5, 5, began, now - began, "")
            )
        file.write('{"ph": "M", "name": "process_name", "pid": 5, "args": {"name": "python"}}]}')


def summary_seconds(count):
    return statistics.median(seconds(*RUNGAUGE, "summary", "run") for _ in range(count))


def scale(count):
    for events, files in ((10**6, 1), (10**7, 1), (10**6, 10), (10**7, 100)):
        Path("traces").mkdir()
        for rank in range(files):
            write_trace(f"traces/{rank}.json", events // files, rank)
        size = sum(file.stat().st_size for file in Path("traces").iterdir())
        importing = [*RUNGAUGE, "import", "traces", "-o", "run", "--force"]
        took, peak = seconds(*importing), peak_bytes(*importing)
        shutil.rmtree("traces")
        label = f"{events // 10**6} M events in {files} rank{'s' * (files > 1)}"
        row(
            f"import of {label}, {size / 1e9:.1f} GB",
            "1.5 GB",
            f"{took:.1f} s, {peak / 1e9:.2f} GB",
            "",
        )
        stored = summary_seconds(min(count, 5))
        next(Path("run").glob("*/summary.json")).unlink()
        fresh = summary_seconds(min(count, 3))
        row(
            "its `summary`, stored and worked out anew", "1 s", f"{stored:.2f} s, {fresh:.1f} s", ""
        )


def report(count):
    write_trace("trace.json", 10**6)
    run(*RUNGAUGE, "import", "trace.json", "-o", "run", "--force")
    took = seconds(*RUNGAUGE, "report", "run", "-o", "run.html", "--force")
    size = Path("run.html").stat().st_size
    row("report of 1 M events", "10 MB", f"{size / 1e6:.1f} MB, written in {took:.1f} s", "")

    def visit():
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        began = time.perf_counter()
        page.goto(Path("run.html").resolve().as_uri())
        page.wait_for_selector("body[data-ready]")
        opened = time.perf_counter() - began
        page.click("#timeline .all")
        page.locator("#timeline").scroll_into_view_if_needed()
        page.keyboard.press("w")
        page.keyboard.press("w")
        found = opened, page.evaluate(PAN)
        page.close()
        return found

    with rig.chromium() as browser:
        opened, rate = medians(rounds({"ours": visit}, min(count, 5))["ours"])
    row("until every panel is drawn", "2 s", f"{opened:.2f} s", "")
    row("panning over half of the run", "30 frames/s", f"{rate:.0f} frames/s", "")


def judge(fault, job, fixed, count):
    """What fixing saves is taken from the jobs' own timers, with no profiler."""

    def step(words):
        return json.loads(run(*words))["step_s"]

    def estimate():
        run(*profile("-q"), *job)
        found = rungauge.summary("run").findings
        return found[0].saving_s if found and found[0].id == fault else 0

    results = rounds(
        {"slow": partial(step, job), "fixed": partial(step, fixed), "ours": estimate}, count
    )
    slow, fast, estimated = map(statistics.median, results.values())
    firsts = f"first in {sum(map(bool, results['ours']))} of {count}"
    found = f"{estimated * 1e3:.1f} ms, {estimated / (slow - fast) - 1:+.0%}; {firsts}"
    row(f"estimate for `{fault}`", f"{(slow - fast) * 1e3:.1f} ms ± 25%", found, "")


def findings(count):
    count, torchrun = min(count, 3), [BIN / "torchrun", "--standalone", "--nproc-per-node=2"]
    for fault in (
        *("data-loading", "straggler", "communication", "oversubscription"),
        *("garbage-collection", "recompilation", "checkpoint"),
    ):
        launcher = torchrun if fault in ("straggler", "communication") else [sys.executable]
        job = [*launcher, rig.PROGRAMS / "faults.py", fault]
        judge(fault, job, [*job, "fixed"], count)
    job = [rig.build("gcc", "uneven.c", "-g", "-fopenmp")]
    judge("openmp-imbalance", job, [*job, "even"], count)
    job = [*rig.mpirun("mpich"), rig.build("mpicc.mpich", "uneven.c", "-g")]
    judge("mpi-imbalance", job, [*job, "even"], count)


def gpu_findings(count):
    for fault in ("data-loading", "launch-bound", "synchronization"):
        job = rig.python("gpu_faults.py", fault)
        judge(fault, job, [*job, "fixed"], min(count, 3))


if __name__ == "__main__":
    main(__doc__, ranks, scale, report, findings, on_request=[gpu_findings])
