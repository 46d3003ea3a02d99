"""`python -m benchmarks.gpu.bare [OPTIONS]` runs the GPU check as a bare machine would.

It makes a new virtual environment that links to the packages below and to what they require. All
else is absent from it, for child processes too, and so is cltheory's own metadata.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement

ASSUMED = (
    *("torch", "torchvision", "safetensors", "pytest", "pydantic"),
    *("numpy", "scipy", "scikit-learn", "pandas", "pyarrow", "pillow", "psutil"),
)


def with_requirements(names: tuple[str, ...]) -> list[Distribution]:
    found: dict[tuple[str, str], Distribution] = {}
    waiting = [(name, "") for name in names]
    while waiting:
        if (wanted := waiting.pop()) not in found:
            name, extra = wanted
            found[wanted] = distribution(name)
            for need in map(Requirement, found[wanted].requires or ()):
                if not need.marker or need.marker.evaluate({"extra": extra}):
                    waiting += [(need.name, its) for its in ("", *need.extras)]
    return [*found.values()]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        for package in with_requirements(ASSUMED):
            for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
                if not (site / top).is_symlink():
                    (site / top).symlink_to(str(package.locate_file(top)))
        command = [Path(folder, "bin", "python"), "-m", "benchmarks.gpu", *sys.argv[1:]]
        return subprocess.call(command, env=os.environ | {"PYTHONPATH": ""})


if __name__ == "__main__":
    sys.exit(main())
