"""Each claim's verdict on each series of a sweep."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from cltheory_core.registry import chosen_parts
from cltheory_service.claims.advice import Advice, remedy_in, reworded
from cltheory_service.claims.base import Claim, Evidence, registered_claims
from cltheory_service.claims.checks import Check
from cltheory_service.claims.hypotheses import (
    REQUEST,
    SPEC,
    parts_used,
    plugged_in_claims,
    stated_claims,
)
from cltheory_service.claims.judgement import judge, result, tail_at
from cltheory_service.claims.schemas import Finding, Verdict
from cltheory_service.records import Settlement, Sweep
from cltheory_service.results.outcome import Outcome, swept_in
from cltheory_service.results.quantity import quantity
from cltheory_service.scaling.grouping import Group
from cltheory_service.scaling.sample import Sample
from cltheory_service.spec.model import Hypothesis, parse

Curves: TypeAlias = Callable[[Sequence[str], str], Mapping[str, Mapping[int, float]]]
"""Given trials' ids and a metric, it gives their training curves: by id, and then by step."""


class Judged(NamedTuple):
    verdict: Verdict
    axis: str
    """As the trials store it."""
    deciding: Sequence[Outcome]
    """The trials that its decisive checks read."""
    handed_on: bool
    """Whether `settle` has trained them again, so that another series has its question."""


def claims_of(
    sweep: Sweep,
    outcomes: Sequence[Outcome],
    names: Sequence[str] = (),
    tolerances: Mapping[str, str] | None = None,
) -> list[Claim]:
    """These claims or all: its spec's, its plug-ins' and ours. Raises `InvalidInput`.

    Tolerances are named as `CLAIM.option`.
    """
    written = [parse(Hypothesis, one) for one in sweep.definition.get("claims", ())]
    used = parts_used({o.trial.configuration: o.trial for o in outcomes}.values())
    stated = [*stated_claims(written), *(() if sweep.origin else plugged_in_claims(used))]
    for sent in sweep.origin.claims if sweep.origin else ():  # The plug-ins may be missing here.
        theirs = [parse(Hypothesis, one) for one in sent.claims]
        stated += stated_claims(theirs, f"the plug-in {sent.package}", part=sent.part)
    known: dict[str, type[Claim]] = {}
    ours = [] if sweep.imported else [*registered_claims().values()]
    for claim in [*(type(one) for one in stated), *ours]:
        known.setdefault(claim.name, claim)
    choices: dict[str, dict[str, str]] = {name: {} for name in names or known}
    for given, value in (tolerances or {}).items():
        name, _, option = given.partition(".")
        choices.setdefault(name, {})[option] = value
    return chosen_parts(known, choices, place="")


def verdicts(
    curves: Curves, sweep: Sweep, outcomes: Sequence[Outcome], claims: Sequence[Claim]
) -> list[Verdict]:
    return [one.verdict for one in judged(curves, sweep, outcomes, claims)]


def judged(
    curves: Curves, sweep: Sweep, outcomes: Sequence[Outcome], claims: Sequence[Claim]
) -> Iterator[Judged]:
    swept = swept_in(outcomes)
    for claim in claims:
        for axis, one in claim.series(outcomes):
            found = _verdict(curves, claim, axis, one, outcomes, sweep.settlement or Settlement())
            found.verdict.swept = swept
            yield found


def _verdict(
    curves: Curves,
    claim: Claim,
    axis: str,
    one: Group,
    sweep: Sequence[Outcome],
    settlement: Settlement,
) -> Judged:
    obstacles = [claim.obstacle(outcome) for outcome in one.outcomes]
    covered = [o for o, obstacle in zip(one.outcomes, obstacles, strict=True) if obstacle is None]
    reasons = list(dict.fromkeys(filter(None, obstacles)))
    sample = Sample(covered, claim.metrics)
    evidence = Evidence(
        sample.cells([axis]),
        one.moving,
        lambda some, metric: curves([outcome.trial.id for outcome in some], metric),
        sweep,
    )
    found = claim.checks(evidence) if sample.counted else ()
    looks = max(settlement.looks.get(outcome.trial.configuration, 0) for outcome in one.outcomes)
    checks = [_excused(check, claim, evidence, axis) for check in found]
    decisive = [check for check in checks if check.decisive]
    deciding = {o.trial.id: o for check in decisive for o in _read_by(check, claim, evidence, axis)}
    finding: Finding
    if not covered:
        finding, reason = "not_applicable", f"{reasons.pop(0)}."
    elif sample.waiting:
        finding, reason = "inconclusive", f"{sample.waiting} of its trials have yet to end."
    else:
        gap = _gap(claim, axis, sample) or next(iter(evidence.gaps), None)
        finding, reason = judge(
            decisive, gap and reworded(gap, f"{gap}."), looks, needs_control=claim.built_in
        )
        if finding == "contradicted":
            reason = f"{reason} {claim.if_contradicted}".strip()
    remedy, notes = remedy_in(reason), [f"left out: {reason}" for reason in reasons]
    retrained = all(o.trial.configuration in settlement.retrained for o in deciding.values())
    if handed_on := bool(remedy and (remedy.longer or remedy.anneal) and retrained):
        remedy, reason = None, f"Superseded by a series that `settle` trained. Here, {reason}"
    # A copy's results were there to be seen when the spec was written.
    copied = claim.source == SPEC and any(outcome.trial.reused_from for outcome in covered)
    if post_hoc := claim.source == REQUEST or copied:
        notes.append("the claim was stated after its data existed, so confirm it on other seeds")
    if looks:
        notes.append("`settle` has added trials, so the verdict uses wider intervals than 95%")
    verdict = Verdict(
        id=claim.name,
        statement=claim.meaning(),
        source=claim.source,
        by=axis,
        fixed=one.fixed,
        verdict=finding,
        reason=str(reason),
        tolerances=claim.model_dump(),
        checks=[result(check, len(decisive), looks) for check in checks],
        excluded=sample.excluded,
        notes=[*notes, *evidence.notes, *sample.caveats(one.moving)],
        collapse=sample.collapse,
        remedy=remedy,
        post_hoc=post_hoc,
        looks=looks,
        level=1 - 2 * tail_at(looks),
    )
    return Judged(verdict, axis, [*deciding.values()], handed_on)


def _read_by(check: Check, claim: Claim, evidence: Evidence, axis: str) -> Sequence[Outcome]:
    place = check.at.get(axis, check.at.get(claim.axis))
    return evidence.outcomes if place is None else evidence.cells.get((place,), evidence.outcomes)


def _excused(check: Check, claim: Claim, evidence: Evidence, axis: str) -> Check:
    cell = _read_by(check, claim, evidence, axis)
    return dataclasses.replace(check, unless=check.unless or claim.excuse(cell, evidence))


def _gap(claim: Claim, axis: str, sample: Sample) -> str | None:
    """Values go missing where networks do badly, so the rest cannot speak for them."""
    for outcome in (o for o in sample.distinct if o.trial.state == "finished"):
        for metric in (name for name in claim.metrics if name not in outcome.values):
            if (asked := quantity(metric)).expression or outcome.sweep.imported:
                return f"{metric} is missing or undefined for {outcome.trial.id}"
            analyser = asked.measurers[0]
            if analyser is None:
                return f"{outcome.trial.id} did not record {metric}: run the sweep again"
            notes = (note for note in outcome.trial.notes if note.kind == "withheld")
            if analyser in outcome.trial.sound_analysers and any(n.concerns(metric) for n in notes):
                return f"{metric} is withheld for {outcome.trial.id}: its notes say why"
            return (
                f"{metric} was not measured: POST {{analysers: [{analyser}]}} to /analyse, "
                f"or run `cltheory analyse SWEEP {analyser}`"
            )
    counted = Counter(outcome.trial.configuration for outcome in sample.counted)
    planned = Counter(outcome.trial.configuration for outcome in sample.distinct)
    for trial in (o.trial for o in sample.distinct if o.trial.state != "finished"):
        if 2 * counted[cell := trial.configuration] <= planned[cell]:
            fix = "with a lower learning rate" if trial.state == "diverged" else "again"
            share = f"{counted[cell]} of {planned[cell]} trials finished"
            words = f"{share} at {axis} = {trial.parameters[axis]} ({trial.state}): run it {fix}"
            return Advice(words, seeds=planned[cell]) if trial.state == "cancelled" else words
    return None
