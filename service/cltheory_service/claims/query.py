"""Each claim's verdict on each series of a sweep."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.registry import chosen_parts
from cltheory_service.claims.base import Claim, Evidence, registered_claims
from cltheory_service.claims.checks import Check
from cltheory_service.claims.judgement import judge, result
from cltheory_service.claims.schemas import Finding, Verdict
from cltheory_service.records import grouped
from cltheory_service.results.select import Outcome, swept_in
from cltheory_service.scaling.grouping import Group, group
from cltheory_service.scaling.sample import Sample
from cltheory_service.store import trials
from cltheory_service.store.database import Database


def claims_named(
    names: Sequence[str] = (), tolerances: Mapping[str, str] | None = None
) -> list[Claim]:
    """These claims, or all, with tolerances named as `CLAIM.option`. Raises `InvalidInput`."""
    known = registered_claims()
    choices: dict[str, dict[str, str]] = {name: {} for name in names or known}
    for written, value in (tolerances or {}).items():
        name, _, option = written.partition(".")
        choices.setdefault(name, {})[option] = value
    return chosen_parts(known, choices, place="")


def verdicts(db: Database, outcomes: Sequence[Outcome], claims: Sequence[Claim]) -> list[Verdict]:
    swept = swept_in(outcomes)
    return [
        _verdict(db, claim, *one, outcomes).model_copy(update={"swept": swept})
        for claim in claims
        for one in _series(claim, outcomes)
    ]


def _series(claim: Claim, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Group]]:
    for axis, some in grouped(claim.among(outcomes), claim.axis_of).items():
        ignored = {name for outcome in some for name in claim.along_with(outcome)}
        for one in group(some, [axis], [*claim.metrics, *claim.also_reads], ignored):
            yield axis, one


def _verdict(
    db: Database, claim: Claim, axis: str, one: Group, sweep: Sequence[Outcome]
) -> Verdict:
    obstacles = [claim.obstacle(outcome) for outcome in one.outcomes]
    covered = [o for o, obstacle in zip(one.outcomes, obstacles, strict=True) if obstacle is None]
    reasons = list(dict.fromkeys(filter(None, obstacles)))
    sample = Sample(covered, claim.metrics)
    evidence = Evidence(
        sample.cells([axis]),
        one.moving,
        lambda some, metric: trials.curves(db, [outcome.trial.id for outcome in some], metric),
        sweep,
    )
    found = claim.checks(evidence) if sample.counted else ()
    checks = [_excused(check, claim, evidence, axis) for check in found]
    decisive = [check for check in checks if check.decisive]
    finding: Finding
    if not covered:
        finding, reason = "not_applicable", f"{reasons.pop(0)}."
    elif sample.waiting:
        finding, reason = "inconclusive", f"{sample.waiting} of its trials have yet to end."
    else:
        gap = _gap(claim, axis, sample) or next(iter(evidence.gaps), None)
        finding, reason = judge(decisive, gap and f"{gap}.")
        if finding == "contradicted":
            reason = f"{reason} {claim.if_contradicted}".strip()
    return Verdict(
        id=claim.name,
        statement=claim.meaning(),
        source=claim.source,
        by=axis,
        fixed=one.fixed,
        verdict=finding,
        reason=reason,
        tolerances=claim.model_dump(),
        checks=[result(check, len(decisive)) for check in checks],
        excluded=sample.excluded,
        notes=[*(f"left out: {r}" for r in reasons), *evidence.notes, *sample.caveats(one.moving)],
        collapse=sample.collapse,
    )


def _excused(check: Check, claim: Claim, evidence: Evidence, axis: str) -> Check:
    cell = evidence.cells[(check.at[axis],)] if axis in check.at else evidence.outcomes
    return dataclasses.replace(check, unless=check.unless or claim.excuse(cell, evidence))


def _gap(claim: Claim, axis: str, sample: Sample) -> str | None:
    """Values go missing where networks do badly, so the rest cannot speak for them."""
    for outcome in (o for o in sample.distinct if o.trial.state == "finished"):
        for metric in (name for name in claim.metrics if name not in outcome.values):
            _, analyser = metric_named(metric)
            if analyser is None:
                return f"{outcome.trial.id} did not record {metric}: run the sweep again"
            notes = (note for note in outcome.trial.notes if note.kind == "withheld")
            if analyser in outcome.trial.sound_analysers and any(n.concerns(metric) for n in notes):
                return f"{metric} is withheld for {outcome.trial.id}: its notes say why"
            return (
                f"{metric} was not measured: POST {{analysers: [{analyser}]}} to /analyse, "
                f"or run `cltheory analyse SWEEP {analyser}`"
            )
    counted = Counter(outcome.trial.parameters[axis] for outcome in sample.counted)
    planned = Counter(outcome.trial.parameters[axis] for outcome in sample.distinct)
    for trial in (o.trial for o in sample.distinct if o.trial.state != "finished"):
        if 2 * counted[value := trial.parameters[axis]] <= planned[value]:
            fix = "with a lower learning rate" if trial.state == "diverged" else "again"
            share = f"{counted[value]} of {planned[value]} trials finished"
            return f"{share} at {axis} = {value} ({trial.state}): run it {fix}"
    return None
