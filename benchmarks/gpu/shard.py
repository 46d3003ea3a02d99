"""`python -m benchmarks.gpu.shard PATH DEVICE INDEX COUNT` runs one share of the CUDA tests.

It prints a line of JSON whenever a test's state changes, so a killed run has said how far it got.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

import pytest

from benchmarks.gpu import CARD_TESTS

_CPU_STRIDE = 10
_FAILURES_SHOWN, _LINES_SHOWN = 20, 30


@dataclass(eq=False)
class Shard:
    """A pytest plug-in."""

    device: str
    index: int
    count: int
    events: TextIO

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        chosen = [item for item in items if item.get_closest_marker("cuda")]
        if self.device == "cpu":  # So that something runs: some of the same tests' CPU cases.
            cases = [item for item in items if hasattr(item, "callspec")]
            twins = [item for item in cases if item.callspec.params.get("device") == "cpu"]
            for item in chosen:
                item.add_marker(pytest.mark.skip("no GPU"))
            chosen += twins[::_CPU_STRIDE]
        items[:] = chosen[self.index :: self.count]
        for item in items:
            self._say(item.nodeid, "not run")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._say(nodeid, "unfinished")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._outcome(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._outcome(report)

    def _outcome(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        skip = isinstance(report.longrepr, tuple)
        why = report.longrepr[2].removeprefix("Skipped: ") if skip else report.longreprtext
        self._say(report.nodeid, report.outcome, why)

    def _say(self, test: str, state: str, why: str = "") -> None:
        print(json.dumps([test, state, why]), file=self.events, flush=True)


def summary(lines: list[str]) -> Iterator[str]:
    """Markdown, from what some shards have printed so far."""
    tests = {test: (state, why) for test, state, why in map(json.loads, lines)}
    states = Counter(state for state, _ in tests.values())
    yield ", ".join(f"{count} {state}" for state, count in states.most_common()) + ".\n"
    skips = Counter(
        why if "::" in test else f"all of `{test}`: {why}"
        for test, (state, why) in tests.items()
        if state == "skipped"
    )
    yield from (f"- {count} skipped, {why}" for why, count in skips.most_common())
    bad = [(test, *last) for test, last in tests.items() if last[0] in ("failed", "unfinished")]
    for number, (test, state, why) in enumerate(bad):
        yield f"- `{test}` {state}"
        if why and number < _FAILURES_SHOWN:
            yield from ("```", *why.splitlines()[-_LINES_SHOWN:], "```")


def main(path: str, device: str, index: str, count: str) -> int:
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever else is printed stays out of the events.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if path == CARD_TESTS:
        sys.path.append("workers")
    options = ["-q", "-rN", "--tb=short", "--continue-on-collection-errors"]
    options += ["-p", "no:cacheprovider", "-p", "no:tests.service.fixtures"]
    return pytest.main([path, *options], [Shard(device, int(index), int(count), events)])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
