import subprocess
import sys
import threading

import pytest

from rungauge.methods import team


def test_members_run_at_once():
    meeting, members = threading.Barrier(3, timeout=60), []
    team.run(lambda: members.append(meeting.wait()), 3)
    assert sorted(members) == [0, 1, 2]


def test_a_members_failure_reaches_the_caller(threads):
    threads(2)
    with pytest.raises(ZeroDivisionError):
        team.split(lambda start, stop: 1 / start, 10)


def test_hogbatch_needs_no_torch():
    code = "import sys, rungauge.methods.sgd; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
