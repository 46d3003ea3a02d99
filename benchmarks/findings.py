"""What a benchmark found, as rows of one table."""

from typing import NamedTuple


class Finding(NamedTuple):
    measure: str
    found: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "met", False: "SHORT", None: ""}[self.met]
        return f"| {self.measure} | {self.found} | {self.target} | {verdict} |"


def at_least(measure: str, ratio: float, least: float, figures: str) -> Finding:
    return Finding(measure, f"{ratio:.2f}x ({figures})", f"at least {least:g}x", ratio >= least)


def at_most(measure: str, ratio: float, most: float, figures: str) -> Finding:
    return Finding(measure, f"{ratio:.2f}x ({figures})", f"at most {most:g}x", ratio <= most)
