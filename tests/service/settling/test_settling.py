"""`settle`: what it runs for each kind of open question, and what it may conclude."""

import random

import numpy as np
import pytest

from benchmarks.questions import settled_verdict
from cltheory_service.claims.judgement import tail_at
from cltheory_service.store import trials
from tests.doubles import make_up, next_job, plant, spec, submit, work_off

SMALL = {"name": "small", "metric": "norm_cv", "value": {"at_most": 1}}


@pytest.fixture
def settle(service, api):
    """Gives the settlement and the trials that it added, with these results for them."""

    def run(sweep, measure, budget=1000, converged=True, **body):
        before = len(trials.of_sweep(service.db, sweep))
        body |= {"budget_seconds": budget}
        api.post(f"/v1/sweeps/{sweep}/settle", json=body).raise_for_status()
        assert api.get(f"/v1/sweeps/{sweep}").json()["ended_at"] is None
        make_up(service, service.sweep(sweep), measure, converged=converged)
        after = api.get(f"/v1/sweeps/{sweep}").json()
        assert after["state"] == "finished"
        return after["settlement"], trials.of_sweep(service.db, sweep)[before:]

    return run


def verdicts(api, sweep):
    return api.get(f"/v1/sweeps/{sweep}/claims?claim=small").json()["items"]


def noisy_at_8(p, step):
    """At d = 8 three seeds leave the claim open. At d = 4 they settle it."""
    spread = 0.12 if p["d"] == 8 else 0.001
    return {"norm_cv": 0.8 + spread * (p["seed"] % 3 - 1) if step else 2}


def test_it_adds_seeds_only_where_a_verdict_is_open(service, api, settle):
    sweep = plant(service, spec({"d": [4, 8]}, claims=[SMALL]), noisy_at_8)
    assert [v["verdict"] for v in verdicts(api, sweep)] == ["supported", "inconclusive"]
    body = {"budget_seconds": 100, "claims": ["small"], "dry_run": True}
    (step,) = api.post(f"/v1/sweeps/{sweep}/settle", json=body).json()["steps"]
    assert (step["action"], step["trials"], step["seconds"]) == ("run 6 seeds", 3, 3)
    assert api.get(f"/v1/sweeps/{sweep}").json()["settlement"] is None
    settlement, added = settle(sweep, noisy_at_8, claims=["small"])
    assert [(t.parameters["d"], t.seed) for t in added] == [(8, 3), (8, 4), (8, 5)]
    assert (settlement["state"], settlement["spent_seconds"]) == ("settled", 3)
    found = [(v["verdict"], v["looks"]) for v in verdicts(api, sweep)]
    assert found == [("supported", 0), ("supported", 1)]


def test_it_keeps_to_its_budget_and_takes_the_cheaper_question_first(service, settle):
    sweep = plant(service, spec({"d": 8, "steps": [40, 4]}, claims=[SMALL]), noisy_at_8)
    settlement, added = settle(sweep, noisy_at_8, budget=32, claims=["small"])
    assert {trial.parameters["steps"] for trial in added} == {4}
    assert settlement["state"] == "over_budget"
    assert "would take about 30 s" in settlement["open"][0]
    assert settle(sweep, noisy_at_8, budget=32, claims=["small"])[0]["state"] == "settled"


def test_it_trains_for_longer_until_a_claim_about_the_optimum_holds(service, api, settle):
    def slow(p, step):
        return {"norm_cv": 0.5 + 20 / (step + 4) + 1e-3 * p["seed"]}

    document = spec(claims=[SMALL | {"about_optimum": True}])
    sweep = plant(service, document, slow, converged=False)
    settlement, _ = settle(sweep, slow, converged=False, claims=["small"])
    found = {v["fixed"]["steps"]: (v["verdict"], v["remedy"]) for v in verdicts(api, sweep)}
    assert found == {4: ("inconclusive", None), 16: ("inconclusive", None), 64: ("supported", None)}
    assert settlement["state"] == "settled"


def test_it_follows_a_bending_slope_with_the_specs_formulas(service, settle):
    def bent(p, step):
        return {
            "norm_cv": 1 / p["d"] + 0.3 / p["d"] ** 2 + 1e-9 * random.Random(p["seed"]).random()
        }

    grid, aim = {"d": [2, 4, 8], "N": "4 * d"}, {"name": "norm_cv"}
    sweep = plant(service, spec(grid, analysers=["gaussianity"], metric=aim), bent)
    settlement, added = settle(sweep, bent)
    places = [*dict.fromkeys((t.parameters["d"], t.parameters["N"]) for t in added)]
    assert places == [(16, 64), (32, 128)]
    (reason,) = (reason for reason in settlement["open"] if "slope" in reason)
    assert "cannot be run (d = 64" in reason  # The data has 32 dimensions.


def test_cancelling_ends_it_and_a_search_is_refused(service, api):
    sweep = plant(service, spec({"d": 8}, claims=[SMALL]), noisy_at_8)
    api.post(f"/v1/sweeps/{sweep}/settle?budget_seconds=100").raise_for_status()
    ended = api.post(f"/v1/sweeps/{sweep}/cancel").json()
    assert (ended["state"], ended["settlement"]["state"]) == ("finished", "cancelled")
    search = submit(service, spec({"lr": [0.1, 0.2]}, method="random")).id
    assert api.post(f"/v1/sweeps/{search}/settle?budget_seconds=100").status_code == 409
    assert api.post(f"/v1/sweeps/{sweep}/settle").status_code == 422


@pytest.mark.parametrize(
    "dataset", [{}, {"dataset": "digits", "projector": "mlp", "projector_width": 8}]
)
def test_longer_training_goes_on_from_the_stored_state_and_equals_a_fresh_run(
    service, api, dataset
):
    claim = SMALL | {"metric": "train.loss", "value": {"at_most": -1}, "about_optimum": True}
    trial = {"encoder": "linear", "d": 4, "N": 8, "steps": 12, "log_points": 6} | dataset
    document = {"parameters": trial, "analysers": [{"alignment": {"samples": 64}}], "seeds": 2}
    sweep = submit(service, document | {"claims": [claim], "seeds": 4})
    api.post(f"/v1/sweeps/{sweep.id}/settle", json={"budget_seconds": 1e-9}).raise_for_status()
    work_off(service, sweep)
    spent = sum(one.seconds for one in trials.of_sweep(service.db, sweep.id))
    body = {"budget_seconds": 3.01 * spent, "claims": ["small"]}
    api.post(f"/v1/sweeps/{sweep.id}/settle", json=body).raise_for_status()
    continued = trials.of_sweep(service.db, work_off(service, sweep).id)[4:8]
    fresh = submit(
        service, document | {"parameters": trial | {"steps": 48}, "seeds": 4, "reuse": False}
    )
    for one, other in zip(
        continued, trials.of_sweep(service.db, work_off(service, fresh).id), strict=True
    ):
        assert (one.fingerprint, one.notes) == (other.fingerprint, other.notes)
        assert [stretch["step"] for stretch in one.provenance["resumed_from"]] == [12]
        found, expected = (
            {(p.metric, p.step): p.value for p in trials.points(service.db, t.id)}
            for t in (one, other)
        )
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_all_looks_together_spend_at_most_five_percent():
    assert sum(map(tail_at, range(10_000))) <= 0.05


def test_repeated_looks_seldom_give_a_wrong_verdict_and_decide_a_clear_one():
    stream = np.random.default_rng(0)
    assert sum(settled_verdict(stream, 1e-9) == "supported" for _ in range(100)) <= 8
    assert [settled_verdict(stream, -1) for _ in range(20)] == ["supported"] * 20


def slow_in_samples(p, step):
    return {"norm_cv": 0.5 + 80 / (p["N"] * step + 8) + 1e-3 * p["seed"]}


@pytest.mark.parametrize(
    ("length", "state", "added"),
    [
        ({"samples": 64}, "settled", {256}),
        ({"samples": [64, 256]}, "settled", set()),
        ({"samples": "16 * d"}, "stuck", set()),
    ],
    ids=["in samples", "already there", "tied to an axis"],
)
def test_a_length_is_raised_as_the_spec_gives_it_unless_it_is_tied(
    service, settle, length, state, added
):
    parameters = {"encoder": "linear", "d": 4, "N": 8} | length
    document = {"parameters": parameters, "claims": [SMALL | {"about_optimum": True}]}
    sweep = plant(service, document, slow_in_samples, converged=False)
    settlement, trials = settle(sweep, slow_in_samples, converged=False, claims=["small"])
    assert (settlement["state"], {t.parameters["samples"] for t in trials}) == (state, added)


def test_it_goes_on_after_a_cancelled_round(service, api):
    sweep = plant(service, spec({"d": 8}, claims=[SMALL]), noisy_at_8)
    api.post(f"/v1/sweeps/{sweep}/settle?budget_seconds=100").raise_for_status()
    next_job(service, service.sweep(sweep))
    assert api.post(f"/v1/sweeps/{sweep}/cancel").json()["trials"]["cancelled"] == 3
    api.post(f"/v1/sweeps/{sweep}/settle?budget_seconds=100").raise_for_status()
    make_up(service, service.sweep(sweep), noisy_at_8)
    assert [verdict["verdict"] for verdict in verdicts(api, sweep)] == ["supported"]


def test_a_claim_that_no_trial_can_decide_is_left_open(service, settle):
    sweep = plant(service, spec(claims=[SMALL]), lambda p, step: None)
    settlement, _ = settle(sweep, None)
    assert (settlement["state"], "diverged" in settlement["open"][0]) == ("stuck", True)
