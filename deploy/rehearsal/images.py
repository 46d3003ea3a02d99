"""Stand-ins for the two images, made of this machine's programs and the built wheel."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.servers import postgresql_programs
from tests.stack.service import PACED

ROOT = Path(__file__).parents[2]
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Image:
    env: dict
    users: dict
    """Each one's id, by name."""
    folders: dict
    """Each one's owner."""
    user: str = "root"
    workdir: str = "/"
    mounts: dict = field(default_factory=dict)
    """This machine's folders, by their place in the container."""


def postgres_image():
    return Image(
        env={"PATH": f"{postgresql_programs()}:{_PATH}"},
        users={"postgres": 999},
        folders=dict.fromkeys(("/var/lib/postgresql/data", "/var/run/postgresql"), 999),
    )


def cltheory_image(folder):
    """The user, folders and variables of the Dockerfile's last stage. The checkout is not in it."""
    stage = (ROOT / "deploy/Dockerfile").read_text().rpartition("\nFROM ")[2]

    def said(pattern):
        return re.search(pattern, stage, re.MULTILINE)[1]

    name, uid = said(r"useradd .* (\w+) \\$"), int(said(r"--uid (\d+)"))
    made = [*shlex.split(said(r"install -d -o \w+ -g \w+ (.*)")), f"/home/{name}"]
    _install_wheel(folder, place := said(r"^COPY --from=build \S+ (.*)"))
    (folder / "deploy").mkdir()
    for script in (ROOT / "deploy").glob("*.sh"):
        shutil.copyfile(script, folder / "deploy" / script.name)
    same_place = (sys.base_prefix, sysconfig.get_path("purelib"))
    return Image(
        env=dict(pair.split("=") for pair in said(r"^ENV (.*)").replace("$PATH", _PATH).split()),
        users={name: uid},
        folders=dict.fromkeys(made, uid),
        user=said(r"^USER (\w+)"),
        workdir=said(r"^WORKDIR (.*)"),
        mounts={place: folder} | {str(p): p for p in same_place},
    )


def _install_wheel(folder, place):
    """With links to just the packages that it asks for, so that one which it forgot is missed."""
    (wheel,) = (ROOT / "dist").glob("*.whl")
    folder.chmod(0o755)
    venv.create(folder, symlinks=True)
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-deps", wheel], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    scripts = [folder / "bin/cltheory"]
    for package in _needed_by(next(metadata.distributions(path=[str(packages)]))):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not os.path.lexists(packages / top):
                (packages / top).symlink_to(package.locate_file(top))
        named = package.entry_points.select(group="console_scripts").names
        scripts += map(Path(sys.executable).with_name, named)
    shutil.copytree(PACED, packages, dirs_exist_ok=True)
    for script in scripts:
        (copy := folder / "bin" / script.name).write_text(
            f"#!{place}/bin/python\n" + script.read_text().partition("\n")[2]
        )
        copy.chmod(0o755)


def _needed_by(root):
    seen, waiting = {}, [(root, "")]
    while waiting:
        package, extra = waiting.pop()
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                found = metadata.distribution(needed.name)
                fresh = [e for e in ("", *needed.extras) if (found.name, e) not in seen]
                seen |= {(found.name, e): found for e in fresh}
                waiting += [(found, e) for e in fresh]
    return {package.name: package for package in seen.values()}.values()
