"""Claims that a spec, a request or a plug-in states as data."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_core.part import Part
from cltheory_core.problems import InvalidInput, refusal, some
from cltheory_core.registry import parts
from cltheory_service.claims.base import Claim, Evidence, registered_claims
from cltheory_service.claims.checks import Check, Reading, exponent_check, level_check
from cltheory_service.collecting import grouped
from cltheory_service.records import Trial
from cltheory_service.results.matching import matches
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import Quantity, quantity, worked_out
from cltheory_service.results.vocabulary import Vocabulary
from cltheory_service.scaling.comparison import cautions, read_contrast, scale_clash
from cltheory_service.scaling.excess import is_late
from cltheory_service.scaling.fit import NoFit, PowerLaw
from cltheory_service.scaling.grouping import Group
from cltheory_service.scaling.pairing import Contrast, difference, pairs, seed_values
from cltheory_service.scaling.query import groups
from cltheory_service.scaling.question import Question, read_axis
from cltheory_service.scaling.sample import by_seed
from cltheory_service.scaling.seeds import MetricMean
from cltheory_service.spec.model import Bound, Hypothesis, parse

SPEC, REQUEST = "the sweep's spec", "stated after the data"
_OBSTACLE, _CONFOUNDS = "obstacle", "confounds"


class Stated(Claim):
    """Each hypothesis is a subclass of one of the three forms below."""

    built_in = False
    bound: ClassVar[Bound]
    limit: ClassVar[float | str]
    asked: ClassVar[Quantity]
    reads: ClassVar[Quantity]
    """`asked`, or that less its bound if the bound is an expression."""
    where: ClassVar[Mapping[str, Sequence[Any]]]
    part: ClassVar[str | None]
    """The plug-in's part that it is about."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        return [
            outcome
            for outcome in outcomes
            if self._passes(outcome, late=False)
            and self.part in (None, *parts_used([outcome.trial]))
        ]

    def _passes(self, outcome: Outcome, *, late: bool = True) -> bool:
        """The rules of `where` that wait for an excess loss's reference, or else the others."""
        rules = (rule for rule in self.where.items() if is_late(rule[0], self.reads) == late)
        return all(matches(outcome.trial.parameters, *rule) for rule in rules)

    def series(self, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Group]]:
        question = Question(self.reads, [self.axis])
        for one, keys in groups(self.among(outcomes), question, self._passes)[0]:
            whole = worked_out(one.outcomes, [self.asked])
            yield keys[self.axis], dataclasses.replace(one, outcomes=whole)

    def _bounded(self, check: Check) -> Check:
        one_sided, at_least = self.bound.near is None, self.bound.at_least is not None
        tolerance = self.bound.within or 0
        return dataclasses.replace(
            check, tolerance=tolerance, one_sided=one_sided, at_least=at_least
        )


class _OnValues(Stated):
    def checks(self, evidence: Evidence) -> Iterator[Check]:
        for (place,), cell in evidence.cells.items():
            check = level_check(self.asked, cell, self._read, 0, at={self.axis: place})
            if not isinstance(self.limit, str):
                values = [outcome.values[self.asked] for outcome in cell]
                mean = MetricMean.of(values, self.asked.definition, self.limit)
                check = dataclasses.replace(check, deviation=mean)
            yield self._bounded(check)

    def _read(self, outcome: Outcome, trained: bool) -> Reading | None:
        if self.reads not in (values := outcome.measured(trained)):
            return None
        value = values[self.asked]
        return Reading(
            value, value - values[self.reads] if isinstance(self.limit, str) else self.limit
        )


class _OnTheExponent(Stated):
    def checks(self, evidence: Evidence) -> Iterator[Check]:
        cells = {at: cell for at, cell in evidence.cells.items() if at[0] > 0}
        trained = by_seed(cells, lambda outcome: outcome.values[self.asked]) or {}
        before = by_seed(cells, lambda outcome: outcome.control.get(self.asked))
        try:
            evidence.notes += PowerLaw([self.axis], trained, self.asked.definition).describe()[1]
        except NoFit as reason:
            evidence.gaps.append(f"there is no exponent, because {reason}")
            return
        check = exponent_check(self.asked, self.axis, trained, before, float(self.limit), 0)
        evidence.notes.append(f"the exponent is that from {min(cells)[0]:g} to {max(cells)[0]:g}")
        yield self._bounded(dataclasses.replace(check, of_a_mean=True))


class _OnDifferences(Stated):
    """A series here holds both sides. Before training they are often one network, so no control."""

    contrast: ClassVar[Contrast]

    def series(self, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Group]]:
        among, between = self.among(outcomes), self.contrast.between
        if not any(map(self._is_baseline, among)):
            return
        paired = set[str]()
        for pair in pairs(among, self.contrast, self._passes)[0]:
            if pair.own.keys != pair.baseline.keys:  # The axis is another option on each side.
                continue
            own, theirs = pair.own.group, pair.baseline.group
            paired.update(outcome.trial.id for outcome in own.outcomes)
            others = {f"baseline.{n}": v for n, (_, v) in pair.differs.items() if v is not None}
            facts = {
                _OBSTACLE: scale_clash(pair, self.contrast),
                _CONFOUNDS: [name for name, values in pair.differs.items() if None not in values],
            }
            notes = (*cautions(pair, self.contrast),)
            both = [
                dataclasses.replace(o, context=facts, notes=o.notes + notes)
                for o in own.outcomes + theirs.outcomes
            ]
            yield pair.own.keys[self.axis], Group(own.fixed | others, own.tied, both)
        alone = {_OBSTACLE: f"no series with {between} {self.contrast.baseline} is like it"}
        rest = [o for o in among if o.trial.id not in paired and not self._is_baseline(o)]
        for axis, one in super().series(rest):
            marked = [dataclasses.replace(outcome, context=alone) for outcome in one.outcomes]
            yield axis, dataclasses.replace(one, outcomes=marked)

    def _is_baseline(self, outcome: Outcome) -> bool:
        return matches(outcome.trial.parameters, self.contrast.between, [self.contrast.baseline])

    def obstacle(self, outcome: Outcome) -> str | None:
        return outcome.context.get(_OBSTACLE)

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        name, found = f"{self.asked} minus that of {self.contrast.baseline}", False
        if confounds := evidence.outcomes[0].context[_CONFOUNDS]:
            name += f" (which also differs in {some(confounds)})"
        for (place,), cell in evidence.cells.items():
            sides = grouped(cell, self._is_baseline)
            if len(sides) < 2:
                evidence.notes.append(
                    f"only one side has {self.axis} = {place:g}, so it is left out"
                )
                continue
            ours, theirs = (seed_values(sides[side], self.asked) for side in (False, True))
            gap, limit = difference(ours, theirs, self.asked.definition), float(self.limit)
            deviation, found = dataclasses.replace(gap, value=gap.value - limit), True
            yield self._bounded(Check(name, limit, deviation, None, {}, 0, at={self.axis: place}))
        if not found:
            evidence.gaps.append(f"no value of {self.axis} has both sides")


def stated_claims(
    hypotheses: Sequence[Hypothesis],
    source: str = SPEC,
    names: Vocabulary | None = None,
    part: str | None = None,
) -> list[Stated]:
    """Raises `InvalidInput`."""
    claims, taken = [], {*registered_claims()}
    for index, hypothesis in enumerate(hypotheses):
        place = f"{part or ''}.claims[{index}].".lstrip(".")
        try:
            if hypothesis.name in taken:
                raise refusal("name", f"another claim is named {hypothesis.name}", "rename it")
            taken.add(hypothesis.name)
            claims.append(_claim(hypothesis, source, names or Vocabulary(), part))
        except InvalidInput as error:
            placed = (dataclasses.replace(p, field=place + p.field) for p in error.problems)
            raise InvalidInput(*placed) from None
    return claims


def plugged_in_claims(used: set[str]) -> list[Stated]:
    """Those of the installed plug-ins' parts among these. Raises `InvalidInput`."""
    registered: Mapping[str, type[Part]] = parts(Part)
    claims = []
    for name, part in registered.items():
        if name in used and part.provider:
            written = enumerate(part.claims)
            own = [parse(Hypothesis, one, f"{name}.claims[{index}]") for index, one in written]
            claims += stated_claims(own, f"the plug-in {part.provider.name}", part=name)
    return claims


def parts_used(trials: Iterable[Trial]) -> set[str]:
    return {name for trial in trials for name in (*part_names(trial.parameters), *trial.analysers)}


def part_names(parameters: Mapping[str, Any]) -> list[str]:
    return [name for kind in PART_PARAMETERS for name in str(parameters.get(kind)).split("+")]


def _claim(stated: Hypothesis, source: str, names: Vocabulary, part: str | None) -> Stated:
    forms = {"value": _OnValues, "exponent": _OnTheExponent, "difference": _OnDifferences}
    form = next(name for name in forms if getattr(stated, name))
    bound: Bound = getattr(stated, form)
    ((relation, limit),) = bound.model_dump(exclude={"within"}, exclude_none=True).items()
    reads = asked = quantity(stated.metric, "metric", names)
    if isinstance(limit, str):
        if form != "value":
            raise refusal(f"{form}.{relation}", f"{limit!r} is no number", "give a number")
        own = f"({asked})" if asked.expression else f"`{asked}`"
        reads = quantity(f"{own} - ({limit})", f"value.{relation}", names)
    axis, where = read_axis(stated.by, "by", names), stated.where or {}
    for name in where:
        names.parameter(name, "where", numeric=False)
    subject = {
        "value": f"At each {axis}, {asked}",
        "exponent": f"The exponent of {asked} in {axis}",
        "difference": f"At each {axis}, {asked} minus that with {stated.between} {stated.baseline}",
    }[form]
    within = f"within {bound.within:g} of" if bound.within else relation.replace("_", " ")
    members: dict[str, Any] = {
        "__module__": __name__,
        "__doc__": f"{subject} is {within} {limit if isinstance(limit, str) else f'{limit:g}'}.",
        "name": stated.name,
        "source": source,
        "about_optimum": stated.about_optimum,
        "axis": axis,
        "metrics": (reads,),
        "asked": asked,
        "reads": reads,
        "bound": bound,
        "limit": limit,
        "where": where,
        "part": part,
    }
    if stated.between:
        members["contrast"] = read_contrast(
            asked, stated.between, stated.baseline, axis, names=names
        )
    claim: Stated = type(stated.name, (forms[form],), members)()
    return claim
