import contextlib
import os
import re
import signal
import subprocess

import hypothesis
import psutil
import pytest
import rig

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# A shell's background job and nohup ignore these, and the jobs under test would inherit that.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("RUNGAUGE_NO_SKIPS") and "optional" not in item.keywords:
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True, scope="session")
def isolated(tmp_path_factory):
    """Keeps the tests off the network and out of the user's caches."""
    shared = tmp_path_factory.getbasetemp().parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    """Starts commands in sessions of their own, and ends whatever they leave."""
    started = []

    def start(words, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = list(map(str, words))
        started.append(
            subprocess.Popen(words, text=True, start_new_session=True, **pipes | options)
        )
        return started[-1]

    yield start
    for process in started:
        with process, contextlib.suppress(psutil.Error, ProcessLookupError):
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        child.kill()
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def start_profile(start, tmp_path):
    def start_profile(job, *options, **keywords):
        words = [*rig.RUNGAUGE, "profile", "-o", tmp_path / "run", *options, "--", *job]
        return start(words, **keywords)

    return start_profile


@pytest.fixture(scope="session")
def browser():
    with rig.chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Opens a report. A script's error, or any use of the network, fails the test."""
    faults, pages = [], []

    def page(path, ready="body[data-ready]", **options):
        pages.append(opened := browser.new_page(viewport={"width": 1366, "height": 800}, **options))
        opened.on("pageerror", faults.append)
        opened.route(
            re.compile("^https?:"), lambda route: (faults.append(route.request.url), route.abort())
        )
        opened.goto(path.resolve().as_uri())
        opened.wait_for_selector(ready, state="attached")
        return opened

    yield page
    for opened in pages:
        opened.close()
    assert not faults


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, isolated):
    """Two ranks with samples, operators and counters."""
    folder = tmp_path_factory.mktemp("recorded")
    return rig.record(folder, rig.torchrun("faults.py", "straggler"), "--rate", 100, cwd=folder)
