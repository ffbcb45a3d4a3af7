"""Clicks through reports in a real browser."""

import re
from pathlib import Path

import pytest
import rig
import traces
from playwright.sync_api import expect
from pytest import approx
from traces import imported

import rungauge
from rungauge.reporting.page import panels

HOSTILE = '</script><img src=x onerror="throw 1">\'{{7*7}}\x1b[31m'


@pytest.fixture
def straggling(page):
    return page(rungauge.report(imported(traces.ranks(lates=(0, 5000), transfer=500)).path))


def rows(opened, section):
    found = opened.locator(f"{section} tbody tr").all()
    return [row.locator("td").all_inner_texts() for row in found]


def view(opened):
    opened.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return [float(edge) for edge in opened.locator("#timeline").get_attribute("data-view").split()]


def sections(opened):
    return set(opened.locator("section[id]").evaluate_all("all => all.map(section => section.id)"))


def test_the_verdict_is_on_the_first_screen(straggling):
    first = straggling.locator(".finding").first
    expect(first).to_be_in_viewport()
    expect(first).to_contain_text(re.compile("Straggler.*5.00 ms.*rank 1", re.S))
    assert sections(straggling) == {"steps", "phases", "timeline", "flame", "functions", "events"}


def test_a_selection_filters_the_other_panels(straggling):
    assert rows(straggling, "#events")[0] == ["102 ms", "102 ms", "12", "–", "gemm_grad"]
    straggling.click("#steps canvas", position={"x": 190, "y": 100})
    expect(straggling.locator("#selected")).to_contain_text("step 2")
    assert rows(straggling, "#events")[0] == ["17 ms", "17 ms", "2", "–", "gemm_grad"]
    start, end = view(straggling)
    assert end - start == approx(1.06 * 16.52e6)
    straggling.click("#phases canvas", position={"x": 200, "y": 60})
    expect(straggling.locator("#rank")).to_have_value("1")
    assert rows(straggling, "#events")[0][:3] == ["11 ms", "11 ms", "1"]
    straggling.select_option("#flame .profile", "device")
    assert rows(straggling, "#functions")[0][::2] == ["11 ms", "gemm_grad"]
    straggling.click("#clear")
    assert rows(straggling, "#events")[0][2] == "12"


def test_keys_search_and_the_ruler(straggling):
    start, end = view(straggling)
    straggling.keyboard.press("w")
    closer = view(straggling)
    assert closer[1] - closer[0] == approx(0.75 * (end - start))
    straggling.keyboard.press("d")
    assert view(straggling)[0] > closer[0]
    straggling.keyboard.press("a")
    straggling.keyboard.press("s")
    assert view(straggling) == approx([start, end])

    search = straggling.locator("#timeline [type=search]")
    search.press_sequentially("UPDATE")
    expect(straggling.locator(".matches")).to_have_text("12 found, 12 ms in all")
    search.press("Enter")
    start, end = view(straggling)
    assert end - start == approx(5e6)

    canvas = straggling.locator("#timeline canvas")
    canvas.drag_to(
        canvas, source_position={"x": 300, "y": 10}, target_position={"x": 1100, "y": 10}
    )
    assert "update" in [row[-1] for row in rows(straggling, "#events")]
    assert "gemm_grad" not in [row[-1] for row in rows(straggling, "#events")]


def test_tables_sort(straggling):
    straggling.click("#events th:has-text('name')")
    assert [row[-1] for row in rows(straggling, "#events")][:2] == ["gemm", "gemm_grad"]
    table = "[data-table=Devices]"
    for first in ("0", "1"):
        straggling.click(f"{table} th:has-text('communication')")
        assert rows(straggling, table)[0][0] == first


def test_flame_graphs(page, recorded):
    opened = page(rungauge.report(recorded.path))
    assert "counters" in sections(opened)
    opened.select_option("#rank", "1")
    assert "log_metrics" in [row[2] for row in rows(opened, "#functions")[:2]]
    opened.click("#flame canvas", position={"x": 30, "y": 27})
    expect(opened.locator("#flame")).to_have_attribute("data-focus", "<module>")
    opened.check("#flame .inverted")
    opened.click("#flame canvas", position={"x": 30, "y": 27})
    expect(opened.locator("#flame")).to_have_attribute(
        "data-focus", rows(opened, "#functions")[0][2]
    )


def test_two_runs_give_a_differential(page):
    paths = [
        imported(traces.training(late=n, slowest=n).save(), output=f"r{n}").path for n in (0, 3000)
    ]
    opened = page(rungauge.report(*paths))
    expect(opened.locator("[data-comparison]")).to_contain_text("B is slower")
    opened.select_option("#flame .profile", "device")
    opened.hover("#flame canvas", position={"x": 30, "y": 27})
    expect(opened.locator("#tip")).to_contain_text(re.compile(r"MmBackward0.*\+18 ms", re.S))


def test_an_mpi_run_has_its_matrix_and_no_steps(page, tmp_path):
    job = rig.record(tmp_path, [*rig.mpirun("mpich", 3), rig.build("mpicc.mpich", "messages.c")])
    opened = page(rungauge.report(job.path))
    assert "steps" not in sections(opened)
    opened.hover("#matrix canvas", position={"x": 56 + 84 + 40, "y": 35})
    expect(opened.locator("#tip")).to_have_text("Rank 0 to rank 1\n5 messages, 4 kB")


def test_dark_and_light(page):
    opened = page(rungauge.report(imported(traces.ranks()).path), color_scheme="dark")
    expect(opened.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
    opened.click("#theme")
    expect(opened.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_names_stay_text(page):
    job = imported(traces.training(layer=HOSTILE, data=5000).save(HOSTILE.replace("/", "")))
    opened = page(rungauge.report(job.path))
    assert HOSTILE in opened.locator("#events").text_content()
    assert opened.locator("img").count() == 0
    assert "\x1b" not in rig.command("summary", job.path).stdout


def test_it_says_when_it_thins(page, monkeypatch):
    monkeypatch.setattr(panels, "MOST_EVENTS", 30)
    opened = page(rungauge.report(imported(traces.training().save()).path))
    expect(opened.locator("#timeline .warning")).to_contain_text("of 78 events")
    opened.select_option("#events select", "op")
    assert [row[2] for row in rows(opened, "#events")] == ["6"] * 3


def test_only_a_report_is_replaced():
    run = imported(traces.ranks()).path
    assert [rungauge.report(run).name for _ in range(2)] == ["run.html", "run-2.html"]
    assert "--force" in rig.command("report", run, "-o", "run.html").stderr
    assert rig.command("report", run, "-o", "run.html", "--force").returncode == 0
    Path("mine.html").write_text("mine")
    assert rig.command("report", run, "-o", "mine.html", "--force").returncode == 2
    assert Path("mine.html").read_text() == "mine"
