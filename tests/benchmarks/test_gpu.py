"""The GPU check's handling of failures. `make gpu-check` runs the check itself."""

from benchmarks.gpu.__main__ import Stage, check, stages
from benchmarks.gpu.shard import summary

PLANTED = """
import os, pytest
pytestmark = pytest.mark.cuda
def test_passes(): print("not an event")
def test_fails(): assert 1 == 2
def test_lacks_a_package(): pytest.importorskip("absent_package")
def test_crashes(): os._exit(9)
def test_passes_in_the_other_shard(): pass
def test_comes_after_the_crash(): pass
"""


def script(title, code, seconds=600):
    return Stage(title, seconds, [["-uc", code]])


def test_a_stage_that_fails_or_hangs_is_recorded_and_the_next_still_runs(tmp_path):
    report = tmp_path / "report.md"
    plan = [
        script("first", "print('a card')"),
        script("broken", "print('half a table'); 1 / 0"),
        script("hung", "import signal; signal.pause()", seconds=0),
        script("last", f"print('Written by now:', 'ZeroDivision' in open({str(report)!r}).read())"),
    ]
    assert not check(plan, report)
    text = report.read_text()
    titles = [line.partition(" (")[0] for line in text.splitlines() if line.startswith("## ")]
    assert titles == [
        "## first: passed",
        "## broken: FAILED",
        "## hung: FAILED, out of time",
        "## last: passed",
    ]
    assert "half a table" in text
    assert "Written by now: True" in text


def test_without_a_usable_card_the_check_says_so_and_stops(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    plan = [stage._replace(seconds=600) for stage in stages("cuda")]
    report = tmp_path / "report.md"
    assert not check(plan, report)
    assert "torch has no usable GPU" in report.read_text()
    assert report.read_text().count("## ") == 1


def test_every_test_of_every_shard_is_accounted_for(tmp_path):
    (file := tmp_path / "test_planted.py").write_text(PLANTED)
    shards = [["-m", "benchmarks.gpu.shard", str(file), "cuda", index, "2"] for index in "01"]
    report = tmp_path / "report.md"
    assert not check([Stage("tests", 600, shards, summary)], report)
    text = report.read_text()
    counts = text.splitlines()[4].removesuffix(".").split(", ")
    assert sorted(counts) == ["1 failed", "1 not run", "1 skipped", "1 unfinished", "2 passed"]
    assert "1 skipped, could not import 'absent_package'" in text
    assert "test_crashes` unfinished" in text
    assert "assert 1 == 2" in text


def test_the_deadlines_on_a_card_add_up_to_under_eight_minutes():
    assert sum(stage.seconds for stage in stages("cuda")) < 8 * 60
