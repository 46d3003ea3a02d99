import contextlib
import json
import logging
import resource

from cltheory_service.runtime.logs import JsonLines, WholeLines


def writer(file):
    handler = WholeLines(file)
    handler.setFormatter(JsonLines())
    return lambda event: handler.handle(logging.makeLogRecord({"msg": event}))


def events(file):
    return [json.loads(line)["event"] for line in file.read_text().splitlines()]


@contextlib.contextmanager
def files_end_at(size):
    """The kernel then cuts a write short, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_line_that_does_not_fit_waits_and_spoils_no_other(tmp_path):
    file = tmp_path / "log"
    driver, service = writer(file), writer(file)
    service("first")
    with files_end_at(file.stat().st_size + 20):
        driver("cut short")
    with files_end_at(file.stat().st_size):
        driver("refused")
    service("second")
    assert events(file) == ["first", "second"]
    driver("last")
    assert events(file) == ["first", "second", "cut short", "refused", "last"]


def test_the_log_can_be_moved_away(tmp_path):
    write = writer(tmp_path / "log")
    write("old")
    moved = (tmp_path / "log").rename(tmp_path / "log.1")
    write("new")
    assert (events(moved), events(tmp_path / "log")) == (["old"], ["new"])
