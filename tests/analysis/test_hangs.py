import rig
from rig import torchrun


def test_a_live_summary_names_the_rank_and_the_call(tmp_path, start_profile):
    process = start_profile(torchrun("hang.py"))
    summary = rig.eventually(
        lambda: (found := rig.live_summary("run")) and found.findings and found
    )
    assert summary.running
    assert not summary.complete
    [finding] = summary.findings
    assert (finding.id, finding.rank) == ("hang", 1)
    assert "gloo:all_reduce (call 3 of group 0)" in finding.message
    assert "Rank 1 is in stuck_in_checkpoint (hang.py:10)" in finding.message
    assert "Hang\n  Rank 0 has waited" in rig.command("summary", "run").stdout

    process.terminate()
    process.communicate(timeout=60)
    [finding] = rig.Recorded("run").summary.findings
    assert "Rank 1 was in stuck_in_checkpoint" in finding.message
