import csv
import json

import pytest
import rig
import traces
from forecasts import cluster, step

import rungauge
from rungauge import RungaugeError


def test_a_prediction_is_a_run():
    done = rig.command(
        "predict",
        step(),
        "--cluster",
        cluster(),
        "--ranks",
        "2,8",
        "--architecture",
        "ring",
        "--json",
    )
    document = json.loads(done.stdout)
    assert [(own["ranks"], own["architecture"]) for own in document["predictions"]] == [
        (2, "ring"),
        (8, "ring"),
    ]
    assert document["ranks"][0]["phases"]["communication_s"] == pytest.approx(0.175)
    assert json.loads(rig.command("summary", "--json").stdout) == document
    screen = rig.command("summary").stdout
    assert all(text in screen for text in ("485 ms", "node0 → switch", "max-min"))
    [row] = rungauge.query(None, "SELECT duration_ns, bytes FROM events WHERE kind = 'collective'")
    assert row == {"duration_ns": 175_000_000, "bytes": 10**8}
    assert rungauge.query(None, "SELECT max(ranks) AS n FROM predictions") == [{"n": 8}]
    with rungauge.export(None, "csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 2
    assert b"all-reduce" in rungauge.export(None, "perfetto").read_bytes()


def test_bad_input_exits_with_one_message():
    done = rig.command("predict", step(), "--cluster", "dgx-h10")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Did you mean dgx-h100?" in done.stderr


def test_compare_pairs_rank_counts_and_takes_a_recording():
    slow, fast = (
        rungauge.predict(step(), cluster(), ranks="2,8", architecture="ring", bandwidth=rate)
        for rate in ("1GB/s", "2GB/s")
    )
    found = rungauge.compare(slow, fast).comparisons
    assert [(own.name, own.verdict) for own in found] == [
        ("2 ranks", "faster"),
        ("8 ranks", "faster"),
    ]
    assert found[0].ratio == pytest.approx(0.36 / 0.41)
    run = traces.imported(traces.ranks(transfer=3000)).path
    assert (
        rungauge.compare(run, rungauge.predict(run, replay=True)).comparisons[0].verdict == "same"
    )


def test_the_latest_recording_is_the_default_and_is_never_replaced():
    run = rungauge.import_run(traces.ranks(transfer=3000))
    for _ in range(2):
        assert rungauge.summary(rungauge.predict()).predicted == run.path.name
    with pytest.raises(RungaugeError, match="is made from"):
        rungauge.predict(run, output=run, force=True)


def test_the_report(page):
    path = cluster(name="<b>mine.toml")
    run = rungauge.predict(step(), path, ranks="2,8", topology="fat-tree,hyper-flex-lion")
    opened = page(rungauge.report(run, redact=True))
    titles = opened.locator("[data-chart] h2").all_inner_texts()
    assert all(
        any(t.startswith(word) for t in titles)
        for word in ("Step time", "Speed-up", "Link use", "Circuits")
    )
    assert opened.locator("#timeline canvas").is_visible()
    assert "<b>mine" in opened.inner_text("header")
