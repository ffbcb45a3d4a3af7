"""A wheel, installed away from the checkout, profiles a job that has no rungauge."""

import json
import subprocess
import sys
import zipfile

import rig


def test_a_wheel_works_by_itself(tmp_path, monkeypatch):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, rig.ROOT]
    subprocess.run(build, check=True, capture_output=True)  # The wheel is built from the sdist.
    [wheel] = tmp_path.glob("*manylinux_2_17*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    start = "import sys; sys.path.insert(0, 'installed'); import rungauge.cli as c; c.main()"
    job = rig.python("garbage.py", interpreter="bare/bin/python")
    words = [sys.executable, "-c", start, "profile", "--json", "--", *job]
    summary = json.loads(subprocess.check_output(words))
    assert summary["coverage"]["python"] == "recorded"
    assert rig.Recorded(summary["run"]).count("garbage collection (generation 2)") >= 4
    assert subprocess.run(
        ["bare/bin/python", "-c", "import rungauge"], capture_output=True
    ).returncode
