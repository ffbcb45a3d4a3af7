import csv
from pathlib import Path
from xml.etree import ElementTree

import pytest
import rig
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sweeps import case, document, stored

import rungauge
from rungauge.reporting import drawing, sheet, sheets
from rungauge.run.benchmark import Command, Environment, Sample

HOSTILE = "=<img src=x onerror=alert(1)>|[red]"


def sweep(name, factor=1.0):
    steps = {case(batch=b): [factor * (0.1 + b / 100) * f for f in (1, 1.01)] for b in (1, 4, 16)}
    steps |= {case(workload="bert", scaling="weak", devices=n): [1 + n / 10] for n in (1, 2, 4)}
    steps |= {case(workload="vit", tenants=n): [[0.8 * n] * n] for n in (1, 2)}
    steps |= {
        case(workload="gpt2", env=env): [s, s * 1.01] for env, s in (("host", 1), ("vm", 1.2))
    }
    held = document(steps | {case(workload=HOSTILE): []})
    held.samples.append(Sample(case=len(steps), outcome="crashed", message=HOSTILE))
    held.environments = [Environment(name="vm", command=["ssh", "planted-host"], hypervisor="KVM")]
    held.commands = [Command("A", ["python", "/home/planted/train.py", "--data", "planted"])]
    return stored(name, **{"planted-node": held})


def test_the_page_draws_several_runs(page):
    opened = page(rungauge.report(sweep("first"), sweep("second", 2)))
    titles = opened.locator("[data-chart]").evaluate_all("all => all.map(e => e.dataset.chart)")
    assert {
        "resnet50 train: throughput by batch size",
        "bert train: scaling over devices",
        "vit train: tenants' total throughput",
        "vit train: tenants' tail latency",
        "Overheads",
        "Comparisons",
    } <= set(titles)
    assert opened.locator("[data-chart$='by batch size'] circle").count() == 6
    assert opened.locator("img").count() == 0
    assert HOSTILE in opened.locator("[data-table=Remarks]").inner_text()


def test_only_what_a_run_sweeps_is_drawn_as_a_curve():
    threads = stored("threads", node=document({case(threads=n): [1 / n] for n in (1, 2)}))
    tenants = stored("tenants", node=document({case(tenants=n): [[n] * n] for n in (1, 2)}))
    found = sheets.of_runs([rungauge.summary(run) for run in (threads, tenants)])
    curves = {
        c.x.title: [s.name for s in c.series] for c in found.charts if isinstance(c, sheet.Lines)
    }
    assert curves == {
        "threads": ["threads: resnet50 train", "ideal"],
        "tenants": ["tenants: resnet50 train"],
    }


def test_the_terminal_fits_its_width_and_keeps_text():
    narrow = {"COLUMNS": "80", "TTY_COMPATIBLE": "1", "NO_COLOR": "1", "TERM": "dumb"}
    done = rig.command("summary", sweep("run"), env=narrow)
    assert "[red]" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_csv_markdown_and_sql_hold_the_same_results():
    run = sweep("run")
    for _ in range(2):
        path = rungauge.export(run, "csv", output="all.csv", force=True)
    rows = list(csv.DictReader(path.open()))
    assert float(rows[0]["samples_per_s"]) == approx(1 / 0.11055)
    assert float(rows[0]["step_s"]) == approx(0.11055)
    assert (rows[-1]["workload"], rows[-1]["samples_per_s"]) == (f"'{HOSTILE}", "")
    assert rungauge.query(run, "SELECT count(*) n, max(batch) b FROM results") == [
        {"n": len(rows), "b": 16}
    ]
    text = rungauge.export(run, "markdown").read_text()
    assert r"=\<img src=x onerror=alert(1)\>\|\[red\]" in text
    assert "## Overheads" in text
    assert "## Workloads" not in rungauge.export(run, "markdown", table="tenants").read_text()
    with pytest.raises(rungauge.RungaugeError, match="Choose one of results, overheads"):
        rungauge.export(run, "csv", table="absent")
    with pytest.raises(rungauge.RungaugeError, match="Choose csv or markdown"):
        rungauge.export(run, "perfetto")


def test_redaction():
    run = sweep("run")
    written = [rungauge.report(run, redact=True), rungauge.export(run, "csv", redact=True)]
    assert "planted" in rungauge.report(run).read_text()
    assert not [path for path in written if "planted" in path.read_text()]


def test_a_damaged_document_gets_a_message():
    next(Path(sweep("run")).glob("*/document.json")).write_text('{"cases": [')
    with pytest.raises(rungauge.RungaugeError, match="damaged"):
        rungauge.summary("run")


_NUMBERS = st.floats(1e-9, 1e15) | st.just(0.0)


@given(st.lists(st.tuples(_NUMBERS, _NUMBERS), max_size=12), st.booleans(), st.booleans())
def test_any_points_are_drawn_inside_the_picture(points, log_x, log_y):
    series = sheet.Series("<a&b>", [sheet.Point(x, y, y / 2, y * 9) for x, y in points])
    axes = sheet.Axis("x", "#", log_x), sheet.Axis("y", "s", log_y)
    bars = [sheet.Bar("<a>", x - y, -y, x) for x, y in points]
    for chart in (sheet.Lines("t", "", *axes, [series]), sheet.Bars("t", "", "±%", bars)):
        if picture := drawing.svg(chart):
            dots = ElementTree.fromstring(picture).iterfind("{*}circle")
            assert all(0 < float(d.get("cx")) < 620 and 0 < float(d.get("cy")) < 230 for d in dots)
