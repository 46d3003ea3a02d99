"""The README's and the tutorial's commands, typed as they stand, against a real service."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.stack.service import Command

pytestmark = [pytest.mark.stack, pytest.mark.slow]

NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")


def blocks(page):
    """Each one's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", Path(page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    """`make run`, less the installation."""
    recipe = subprocess.check_output(["make", "--dry-run", "--silent", "run"], text=True)
    _, *arguments = recipe.splitlines()[-1].split()
    with Command(tmp_path_factory.mktemp("manual") / "home", *arguments, CLTHEORY_CPUS="2") as run:
        assert (run.process.wait(1800), run.processes()) == (0, [])
    files = [path for path in run.home.rglob("*") if path.is_file()]
    assert [path for path in files if str(run.home.parent).encode() in path.read_bytes()] == []
    return run


@pytest.fixture(scope="module")
def served(quickstart):
    with Command(quickstart.home, "serve", CLTHEORY_CPUS="2") as command:
        yield command.connect()


@pytest.fixture
def terminal(served, tmp_path):
    """Runs a block in a folder that has only .venv. The service's port is all that differs."""
    (tmp_path / ".venv").symlink_to(sys.prefix)
    url, programs = served.urls["API"], Path(sys.executable).parent
    env = os.environ | {"CLTHEORY_URL": url, "PATH": f"{programs}:{os.defpath}", "COLUMNS": "200"}

    def type_in(language, text):
        text = text.replace("localhost:8000", url).replace("curl", "curl --fail --noproxy '*'")
        program = ["bash", "-e"] if language == "sh" else [sys.executable]
        return subprocess.check_output([*program, "-c", text], cwd=tmp_path, env=env, text=True)

    return type_in


def test_make_run_ends_on_one_screen_with_the_answer_that_the_readme_shows(quickstart):
    screen = quickstart.output.rpartition("Drawing the report")[2]
    said = " ".join(screen.split())
    assert (len(screen.splitlines()) <= 24, "cltheory serve" in said) == (True, True)
    (shown,) = (" ".join(text.split()) for kind, text in blocks("README.md") if kind == "text")
    assert NUMBER.sub("#", shown) in NUMBER.sub("#", said)
    trained, untrained = map(int, re.search(r"to (\d+)% off .* to (\d+)% before", said).groups())
    assert 5 * trained <= min(untrained, 50)
    assert re.search(r"Supported: [^.]*uniformity\.", said)
    assert "Contradicted" not in said
    assert "Thin shell" in Path(re.search(r"Report: (.*)", quickstart.output)[1]).read_text()
    assert Image.open(re.search(r"Plot: (.*)", quickstart.output)[1]).format == "PNG"


def test_the_readmes_commands_run(served, terminal, tmp_path):
    """`make rehearse` runs the cluster's."""
    assert served.get("/v1/sweeps")["items"][-1]["mlflow_pending"] == 0
    before = len(served.get("/v1/sweeps")["items"])
    for language, text in blocks("README.md"):
        if language != "text" and not text.startswith(("make", "docker")):
            said = terminal(language, text)
    assert '"exponents"' in said
    assert len(served.get("/v1/sweeps")["items"]) == before + 3
    assert Image.open(tmp_path / "kurtosis.png").format == "PNG"


def test_the_tutorial_gives_the_output_that_it_shows_and_its_figure(terminal, tmp_path):
    said, sweep = "", ""
    for language, text in blocks("docs/tutorial.md"):
        if language == "yaml":
            (tmp_path / "tutorial.yaml").write_text(text)
        elif text.startswith("SWEEP="):
            sweep = said.split()[1]
        elif language == "sh" and not text.startswith("make install"):
            said = terminal(language, text.replace("$SWEEP", sweep))
        elif language == "text":
            assert_alike(text, said)
    assert (tmp_path / "error.pdf").read_bytes().startswith(b"%PDF")
    assert "\\toprule" in (tmp_path / "error.tex").read_text()


def assert_alike(shown, said):
    """Another CPU's rounding moves a few of the 359 votes, and with them the fits and notes."""
    for line, found in zip(shown.strip().splitlines(), said.strip().splitlines(), strict=False):
        if line[:1].isdigit():
            numbers = [[*map(float, NUMBER.findall(one))] for one in (line, found)]
            assert numbers[1] == pytest.approx(numbers[0], abs=0.02)
        elif not line.startswith(("sweep", "─", "d 4 to", "local slopes", "From", "note")):
            assert found.split() == line.split()
    assert len(said.splitlines()) >= len(re.findall(r"^(?!note).+", shown, re.MULTILINE))
