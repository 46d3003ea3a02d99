"""One look at a sweep: what is open, and which trials to add for it."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.configuration.resolve import UserData
from cltheory_core.problems import InvalidInput
from cltheory_service.claims.query import claims_of, judged
from cltheory_service.claims.schemas import Remedy
from cltheory_service.cluster.resources import Node, slots
from cltheory_service.collecting import grouped
from cltheory_service.errors import Conflict, NotFound
from cltheory_service.records import PlannedTrial, Settlement, SettleStep, Sweep, Trial
from cltheory_service.results.labels import short_names
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.select import Selection, select
from cltheory_service.scaling.query import groups
from cltheory_service.scaling.sample import Sample
from cltheory_service.scaling.series import series
from cltheory_service.scaling.summary import headlines
from cltheory_service.settling.actions import Action, Actions, Addition
from cltheory_service.spec.model import MAX_TRIALS, Spec, parse
from cltheory_service.spec.packing import check_memory, need_of, pack
from cltheory_service.store import trials
from cltheory_service.store.database import Database


@dataclass
class _Open:
    """A verdict or a slope."""

    name: str
    reason: str
    remedy: Remedy | None
    trials: Sequence[Trial]
    is_slope: bool = False
    action: Action | None = None


def check_can_settle(spec: Spec) -> None:
    if spec.method != "grid" or spec.early_terminate:
        raise Conflict("only a grid without early_terminate can be settled: a search has no series")


def next_round(
    db: Database, sweep: Sweep, datasets: UserData, nodes: Sequence[Node]
) -> tuple[Settlement, list[PlannedTrial]]:
    """Its settlement after this look, and the trials to add. With none, it has ended."""
    settlement = sweep.settlement or Settlement()
    outcomes = list(select(db, Selection([sweep.id])))
    stored = [outcome.trial for outcome in outcomes]
    first = len(stored) if settlement.first_trial is None else settlement.first_trial
    spent = sum(trial.seconds for trial in stored[first:])
    questions = [*_verdicts(db, sweep, outcomes)]
    questions += [] if settlement.claims else _slopes(sweep, outcomes)
    maker = Actions(parse(Spec, sweep.definition), datasets, stored, _seconds(db, stored))
    for question in questions:
        _find_action(question, maker, sweep, nodes)
    # Where the longer series is there already, the question passes to it at no cost.
    passed = [
        name for q in questions if q.action and not q.action.additions for name in q.action.retrains
    ]
    questions = [q for q in questions if not q.action or q.action.additions]
    left, room = settlement.budget_seconds - spent, MAX_TRIALS - len(stored)
    # A slope can bend for ever, so it must not take what the verdicts will need.
    verdicts = [question for question in questions if question.action and not question.is_slope]
    chosen = _choose(verdicts or questions, left, room)
    looks, number = dict(settlement.looks), len({step.round for step in settlement.steps}) + 1
    added, steps, retrained = (
        dict[str, Addition](),
        [*settlement.steps],
        [*settlement.retrained, *passed],
    )
    for action, served in chosen:
        fresh = [one for key, one in action.additions.items() if key not in added]
        added |= action.additions
        before = max(settlement.looks.get(t.configuration, 0) for q in served for t in q.trials)
        for name in {one.trial.configuration for one in action.additions.values()}:
            looks[name] = max(looks.get(name, 0), before + action.looks)
        retrained += action.retrains
        cost = sum(one.seconds for one in fresh)
        names = [question.name for question in served]
        steps.append(
            SettleStep(
                round=number, action=action.words, decides=names, trials=len(fresh), seconds=cost
            )
        )
    helped = {id(question) for _, served in chosen for question in served}
    waiting = [question for question in questions if id(question) not in helped]
    state = "over_budget" if any(q.action for q in waiting) else "stuck" if waiting else "settled"
    news = {
        "state": "running" if chosen else state,
        "spent_seconds": spent,
        "open": [f"{question.name}: {_why_open(question)}" for question in waiting],
        "steps": steps,
        "first_trial": first,
        "looks": looks,
        "retrained": sorted({*retrained}),
    }
    return settlement.model_copy(update=news), _packed([*added.values()], sweep, nodes)


def _verdicts(db: Database, sweep: Sweep, outcomes: Sequence[Outcome]) -> Iterator[_Open]:
    """One whose trials have been trained again has handed its question on to their series.

    A built-in one without checks is about something that the sweep does not measure.
    """
    settlement = sweep.settlement or Settlement()
    claims = claims_of(sweep, outcomes, settlement.claims)
    asked = {claim.name for claim in claims if settlement.claims or not claim.built_in}
    curves = functools.partial(trials.curves, db)
    found = grouped(judged(curves, sweep, outcomes, claims), lambda one: one.verdict.id)
    for claim, own in found.items():
        for name, one in zip(short_names([one.verdict.fixed for one in own]), own, strict=True):
            read, verdict = [outcome.trial for outcome in one.deciding], one.verdict
            is_open = verdict.verdict == "inconclusive" and not one.handed_on
            if is_open and (verdict.checks or claim in asked):
                yield _Open(f"{claim} {name}".strip(), verdict.reason, verdict.remedy, read)


def _slopes(sweep: Sweep, outcomes: Sequence[Outcome]) -> Iterator[_Open]:
    """Of the metric that its report leads with, unless its spec asks only about its own claims."""
    if sweep.definition.get("claims") and not sweep.definition.get("metric"):
        return
    retrained = {*(sweep.settlement or Settlement()).retrained}
    question = headlines(sweep, outcomes)[0]
    found, _ = groups(outcomes, question)
    for name, (one, keys) in zip(short_names([g.fixed for g, _ in found]), found, strict=True):
        fit = series(one, question, keys).fit
        read = [outcome.trial for outcome in Sample(one.outcomes, [question.metric]).counted]
        handed_on = all(trial.configuration in retrained for trial in read)
        for axis, exponent in fit.exponents.items() if fit and not handed_on else ():
            if exponent.trend == "bending":
                remedy = Remedy(larger=axis) if axis in ("d", "N") else None
                words = f"the slope of {question.metric} in {axis} {name}".strip()
                yield _Open(words, "It still bends.", remedy, read, is_slope=True)


def _seconds(db: Database, stored: Sequence[Trial]) -> dict[str, float]:
    """A copy took no time, so its original's stands for it, or else the mean of the rest."""
    timed = [trial.seconds for trial in stored if trial.seconds]
    found = {}
    for trial in stored:
        found[trial.id] = trial.seconds or sum(timed) / max(1, len(timed))
        if not trial.seconds and (original := (trial.provenance or {}).get("trained_as")):
            with contextlib.suppress(NotFound):
                found[trial.id] = trials.get(db, original).seconds
    return found


def _find_action(question: _Open, maker: Actions, sweep: Sweep, nodes: Sequence[Node]) -> None:
    if not (question.remedy and question.trials):
        return
    try:
        action = maker.for_remedy(question.remedy, question.trials)
        for one in {a.trial.configuration: a for a in action.additions.values()}.values():
            need = need_of(
                analysers_named(one.trial.analysers), one.config, 1, sweep.resources.workers
            )
            check_memory(need, sweep.resources, nodes)
    except InvalidInput as error:
        question.reason += f" That cannot be run ({error.problems[0]})."
    else:
        question.action = action if action.additions or action.retrains else None


def _choose(
    questions: Sequence[_Open], seconds: float, room: int
) -> list[tuple[Action, list[_Open]]]:
    """Again and again, the action that serves the most questions for each further second."""
    waiting = [(question, question.action) for question in questions if question.action]
    chosen, paid = [], set[str]()

    def served(action: Action) -> list[_Open]:
        covered = paid | action.additions.keys()
        return [
            q for q, its in waiting if its.additions.keys() <= covered and its.words == action.words
        ]

    def cost(action: Action) -> float:
        return sum(one.seconds for key, one in action.additions.items() if key not in paid)

    while affordable := [
        a for _, a in waiting if cost(a) <= seconds and len(paid | a.additions.keys()) <= room
    ]:
        best = min(affordable, key=lambda action: cost(action) / len(served(action)))
        chosen.append((best, done := served(best)))
        seconds -= cost(best)
        paid |= best.additions.keys()
        waiting = [(q, action) for q, action in waiting if not any(q is one for one in done)]
    return chosen


def _why_open(question: _Open) -> str:
    if (action := question.action) is None:
        return question.reason
    cost = sum(one.seconds for one in action.additions.values())
    return f"{question.reason} To {action.words} would take about {cost:,.0f} s."


def _packed(
    additions: Sequence[Addition], sweep: Sweep, nodes: Sequence[Node]
) -> list[PlannedTrial]:
    """Those that go on from a stored state do not share a pack with those that start afresh."""
    kinds = [[*a.trial.analysers, *(str(c.step) for c in a.trial.checkpoints)] for a in additions]
    room = max(1, slots(nodes, sweep.resources))
    packs = pack(
        [a.config for a in additions], kinds, sweep.resources, room, by_configuration=False
    )
    return [
        additions[place].trial.model_copy(update={"pack": number})
        for number, members in enumerate(packs)
        for place in members
    ]
