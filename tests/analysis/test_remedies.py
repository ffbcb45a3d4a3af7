import pytest
from pytest import approx
from rig import PROGRAMS, python, record

pytestmark = pytest.mark.alone


def test_findings_name_the_methods(tmp_path):
    summary = record(tmp_path, python("remediable.py"), "--rate", 200).summary
    found = {finding.id: finding for finding in summary.findings}
    lines = (PROGRAMS / "remediable.py").read_text().splitlines()
    for name in ("optimizer-step", "large-kernels"):
        assert lines[int(found[name].source.rpartition(":")[2]) - 1].endswith(f"# {name}")
    phases = summary.ranks[0].phases
    assert found["optimizer-step"].saving_s == approx(phases.optimizer_s / 2, rel=0.05)
    assert "precision.AdamW" in found["optimizer-step"].advice
    passes_s = phases.forward_s + phases.backward_s
    assert found["large-kernels"].saving_s == approx(passes_s * 2 / 3, rel=0.5)
    assert "with 7×7×7 kernels" in found["large-kernels"].message
    assert "convolution.accelerate" in found["large-kernels"].advice


def test_a_job_that_uses_them_is_not_told_to(tmp_path):
    summary = record(tmp_path, python("remediable.py", "fixed")).summary
    assert not {"optimizer-step", "large-kernels"} & {finding.id for finding in summary.findings}
