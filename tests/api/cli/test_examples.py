"""The example specs, from a checkout and from the built distributions."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from typer.testing import CliRunner

from cltheory_api.cli import exits
from cltheory_api.cli.main import app

ROOT = Path(__file__).parents[3]
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
PACKAGES = (
    "api/cltheory",
    "api/cltheory_api",
    "service/cltheory_service",
    "workers/cltheory_workers",
    "cltheory_core",
)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLTHEORY_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(exits, "_SIGNALS", ())  # They belong to pytest.
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def build(builder, source, target, version="standard"):
    (built,) = builder(str(source)).build(directory=str(target), versions=[version])
    return built


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(WheelBuilder, ROOT, tmp_path_factory.mktemp("wheel"))


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_each_example_is_printed_byte_for_byte_under_either_name(command):
    for file in EXAMPLES:
        for name in (file.stem, file.name):
            assert command(f"example {name}").stdout_bytes == file.read_bytes()


def test_the_list_has_each_example_with_the_first_line_of_its_comment(command):
    listed = dict(line.split(maxsplit=1) for line in command("example").stdout.splitlines())
    assert listed == {file.stem: file.read_text().splitlines()[0][2:] for file in EXAMPLES}


@pytest.mark.parametrize("name", ["quikstart", "quikstart.yaml", "../examples/quickstart"])
def test_an_unknown_example_is_refused_with_the_nearest_name(command, name):
    result = command(f"example {name}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert ("cltheory example quickstart" if "/" in name else "mean quickstart?") in result.stderr


@pytest.mark.parametrize(("verb", "status"), [("run", 2), ("submit", 1)])
def test_a_missing_spec_that_is_named_like_an_example_points_to_it(command, verb, status):
    named, other = (command(f"{verb} examples/{stem}.yaml") for stem in ("quickstart", "absent"))
    assert (named.exit_code, other.exit_code) == (status, status)
    assert "cltheory example quickstart > quickstart.yaml" in named.stderr
    assert ("absent.yaml" in other.stderr, "cltheory example" in other.stderr) == (True, False)


def test_the_wheel_holds_the_packages_with_their_data_and_the_examples_and_no_more(wheel):
    expected = {f"cltheory_api/examples/{file.name}" for file in EXAMPLES}
    for package in map(ROOT.joinpath, PACKAGES):
        files = (f for f in package.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
        expected |= {file.relative_to(package.parent).as_posix() for file in files}
    assert {name for name in contents(wheel) if ".dist-info/" not in name} == expected
    assert expected >= {
        "cltheory_api/examples/quickstart.yaml",
        "cltheory_service/reports/templates/report.html",
        "cltheory_service/reports/templates/style.css",
        "cltheory_api/pages/static/pages.js",
        "cltheory_service/store/migrations/env.py",
        "cltheory_service/store/migrations/versions/0001_first_schema.py",
    }


def test_the_sdist_builds_the_same_wheel(wheel, tmp_path):
    shutil.unpack_archive(build(SdistBuilder, ROOT, tmp_path / "sdist"), tmp_path / "unpacked")
    (source,) = (tmp_path / "unpacked").iterdir()
    assert contents(build(WheelBuilder, source, tmp_path)) == contents(wheel)


def test_the_images_build_context_builds_the_same_wheel(wheel, tmp_path):
    (context := tmp_path / "context").mkdir()
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        for path in ROOT.glob(line[1:]) if line.startswith("!") else ():
            (link := context / path.relative_to(ROOT)).parent.mkdir(exist_ok=True)
            link.symlink_to(path)
    assert contents(build(WheelBuilder, context, tmp_path)) == contents(wheel)


def test_an_editable_install_points_to_the_checkout_and_copies_nothing(tmp_path):
    files = contents(build(WheelBuilder, ROOT, tmp_path, "editable"))
    (paths,) = (content for name, content in files.items() if ".dist-info/" not in name)
    folders = {(ROOT / package).resolve().parent for package in PACKAGES}
    assert set(map(Path, paths.decode().splitlines())) == folders


def test_an_installed_wheel_prints_its_own_example_and_imports_nothing_heavy(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    (site / "cltheory_api/examples/quickstart.yaml").write_bytes(own := b"# \xc3\xa9\r\nname: x")
    script = "from cltheory_api.cli.main import app; app()"
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script, "example", "quickstart"],
        env=os.environ | {"PYTHONPATH": str(site)},
        cwd=tmp_path,
        capture_output=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in process.stderr.decode().splitlines()}
    assert (process.stdout, "typer" in imported, imported & {"torch", "ray"}) == (own, True, set())
