from pathlib import Path

from spack.package import Executable, depends_on, license, variant, version
from spack_repo.builtin.build_systems.generic import Package


class Rungauge(Package):
    """How fast a training job runs, and why it is not faster."""

    git = Path(__file__).resolve().parents[6].as_uri()  # The checkout that holds this recipe.

    license("MIT")
    version("main", branch="main")
    variant("otf2", default=True, description="Import and export OTF2 archives")

    depends_on("python@3.11:", type=("build", "run"))

    def install(self, spec, prefix):
        # An environment of its own, so that loading rungauge leaves the job's Python as it is.
        # Its libraries come from PyPI, or from the mirror that pip is set up for.
        home = Path(prefix, "libexec")
        Executable(spec["python"].command.path)("-m", "venv", str(home))
        Executable(str(home / "bin" / "pip"))("install", ".[otf2]" if "+otf2" in spec else ".")
        Path(prefix.bin).mkdir()
        Path(prefix.bin, "rungauge").symlink_to(home / "bin" / "rungauge")
