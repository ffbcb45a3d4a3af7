import subprocess
import sys

import rig
from rig import build, record, unprofiled


def test_bytes_by_file(tmp_path):
    job = record(tmp_path, [build("gcc", "files.c")], prefix=rig.unprivileged())
    assert job.rows("SELECT path, read_bytes, written_bytes FROM files ORDER BY path") == [
        (str(tmp_path / "it's a stream"), 700_000, 700_000),
        (str(tmp_path / "raw.bin"), 15_000, 15_000),
    ]
    assert job.count(f"write {tmp_path}/raw.bin", "kind = 'io' AND bytes = 5000") == 3
    assert job.count(f"sync {tmp_path}/raw.bin") == 1
    assert job.value("SELECT count(*) FROM events") < 500


def test_pythons_files_but_not_its_imports(tmp_path):
    source = (
        "import decimal; open('data.bin', 'wb').write(bytes(10**6)); open('data.bin', 'rb').read()"
    )
    job = record(tmp_path, [sys.executable, "-c", source])
    files = {
        path: sizes
        for path, *sizes in job.rows("SELECT path, read_bytes, written_bytes FROM files")
    }
    assert files[str(tmp_path / "data.bin")] == [10**6, 10**6]
    assert not any("decimal" in path for path in files)


def test_the_users_own_preload_still_works(tmp_path, monkeypatch):
    (tmp_path / "own.c").write_text("int getuid(void) { return 4242; }")
    subprocess.run(["gcc", "-shared", "-fPIC", "own.c", "-o", "own.so"], check=True)
    job = ["id", "-ru"]
    done = record(tmp_path, job, prefix=["env", f"LD_PRELOAD={tmp_path}/own.so"])
    assert done.process.stdout == "4242\n"


def test_programs_that_a_preload_could_break(tmp_path):
    for index, (compiler, flags) in enumerate((("gcc", ["-fsanitize=address"]), ("musl-gcc", []))):
        program = build(compiler, "forks.c", *flags)
        job = record(tmp_path / str(index), [program], "-q")
        assert (job.process.stdout, job.process.stderr) == (unprofiled([program]), "")


def test_a_limit_on_file_sizes(tmp_path):
    script = 'ulimit -f 8; exec "$0" -c "print(len(open(\'/etc/passwd\').read()) > 0)"'
    assert record(tmp_path, ["sh", "-c", script, sys.executable]).process.stdout == "True\n"
