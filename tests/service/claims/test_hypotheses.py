"""Claims that a spec or a request states."""

import math

import pytest

from cltheory_core import InvalidInput
from tests.doubles import plan, plant, spec

GRID = {"objective": ["infonce", "ntxent"], "N": [8, 32, 128]}
OWN = {"name": "mine", "metric": "norm_cv", "where": {"objective": "infonce"}}
AGAINST = {"name": "mine", "metric": "norm_cv", "between": "objective", "baseline": "infonce"}


def measure(p, step):
    better = 0.8 if p["objective"] == "ntxent" else 1
    return {"norm_cv": better * p["N"] ** -0.5 if step else 1, "train.loss": math.log(p["N"]) - 1}


@pytest.mark.parametrize(
    ("claim", "finding"),
    [
        (OWN | {"value": {"at_most": 0.5}}, "supported"),
        (OWN | {"value": {"at_most": 2}}, "holds_without_training"),
        (OWN | {"value": {"at_least": 0.1}}, "contradicted"),
        (OWN | {"value": {"at_least": 0.1}, "about_optimum": True}, "inconclusive"),
        (OWN | {"value": {"at_most": 8**-0.5}}, "inconclusive"),
        (OWN | {"value": {"near": "1 / sqrt(N)", "within": 0.05}}, "supported"),
        (OWN | {"exponent": {"near": -0.5, "within": 0.1}}, "supported"),
        (OWN | {"exponent": {"at_most": -0.6}}, "contradicted"),
        (OWN | {"metric": "log(N) - train.loss", "value": {"at_most": "log(N)"}}, "supported"),
        (AGAINST | {"difference": {"at_most": 0}}, "supported"),
        (AGAINST | {"difference": {"at_least": 0}}, "contradicted"),
        (AGAINST | {"metric": "train.loss", "difference": {"at_most": 0}}, "not_applicable"),
    ],
)
def test_a_hypothesis_gets_one_verdict_whenever_it_is_stated(service, api, claim, finding):
    sweep = plant(service, spec(GRID, claims=[claim], seeds=5), measure, 0.01, converged=False)
    (before,) = api.get(f"/v1/sweeps/{sweep}/claims?claim=mine").json()["items"]
    (after,) = api.post(f"/v1/sweeps/{sweep}/claims", json={"claims": [claim]}).json()["items"]
    assert (before["verdict"], before["post_hoc"]) == (finding, False)
    assert (after["verdict"], after["post_hoc"], after["checks"]) == (
        finding,
        True,
        before["checks"],
    )


def test_a_claim_on_copied_trials_is_marked_and_the_report_shows_it(ran, api):
    claims = [{"name": "small", "metric": "norm_cv", "value": {"at_least": "0 * N"}}]
    for sweep, marked in ((ran(claims=claims), False), (ran(claims=claims), True)):
        first, *ours = api.get(f"/v1/sweeps/{sweep}/claims").json()["items"]
        assert (first["id"], first["post_hoc"], bool(ours)) == ("small", marked, True)
    assert "stated after its data existed" in api.get(f"/v1/sweeps/{sweep}/report").text


def test_a_claim_brings_the_analyser_that_it_needs():
    claims = [{"name": "a", "metric": "1 - eta2_estimate", "value": {"at_least": 0}}]
    assert "eta2" in plan({"parameters": {}, "claims": claims}).trials[0].analysers


@pytest.mark.parametrize(
    ("claim", "complaint"),
    [
        (OWN, "give one of value, exponent and difference"),
        (OWN | {"value": {"near": 1}}, "near and within"),
        (OWN | {"value": {"at_mots": 1}}, "did you mean at_most"),
        (OWN | {"value": {"at_most": "lg(N)"}}, r"claims\[0\].value.at_most: 'lg'"),
        (OWN | {"exponent": {"at_most": "N"}}, "is no number"),
        (OWN | {"name": "uniformity", "value": {"at_most": 1}}, "another claim is named"),
        (OWN | {"metric": "knn_accuracy", "value": {"at_most": 1}}, "no trial measures"),
        (OWN | {"where": {"N": 7}, "value": {"at_most": 1}}, "is about no trial"),
        (
            AGAINST | {"baseline": "byol", "difference": {"at_most": 1}},
            "no trial has objective byol",
        ),
    ],
)
def test_a_claim_that_could_get_no_verdict_is_refused_before_any_training(claim, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        plan(spec(GRID, claims=[claim]))


def judged(service, api, grid, results, **fields):
    claims = [AGAINST | {"difference": {"at_most": 0}}]
    sweep = plant(service, spec(GRID | grid, claims=claims, **fields), results, 0.01)
    return api.get(f"/v1/sweeps/{sweep}/claims?claim=mine").json()["items"]


def test_the_survivors_of_one_side_do_not_support_a_difference(service, api):
    def fragile(p, step):
        return None if p["objective"] == "ntxent" and p["seed"] > 2 else measure(p, step)

    (verdict,) = judged(service, api, {}, fragile, seeds=8)
    assert (verdict["verdict"], "3 of 8 trials" in verdict["reason"]) == ("inconclusive", True)


def test_a_difference_names_its_confounds_and_the_series_that_lack_a_baseline(service, api):
    longer = [{"when": {"objective": "ntxent"}, "set": {"steps": 400}}]
    lacking = [{"objective": "infonce", "d": 8}]
    paired, alone = judged(service, api, {"d": [4, 8]}, measure, overrides=longer, exclude=lacking)
    assert "also differs in steps" in paired["reason"]
    assert (alone["fixed"]["d"], alone["verdict"]) == (8, "not_applicable")
