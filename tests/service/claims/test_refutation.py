"""A miss refutes a claim only with evidence that more training or a larger d would not mend it."""

import pytest

from cltheory_service.claims.base import registered_claims
from cltheory_service.claims.schemas import CheckResult
from tests.doubles import plant, spec, submit, work_off
from tests.service.claims.test_claims import BREACHES, lawful
from tests.service.claims.test_estimation_and_structure import DUE
from tests.service.claims.test_optima import CASES

LARGE = {"d": [16, 32], "N": 64}
REFUTED = {
    claim: (spec({"d": [8, 16], "N": 64}), lambda p, step, breach=breach: lawful(p) | breach(p))
    for claim, (breach, *_) in BREACHES.items()
} | {
    claim: (
        {"parameters": parameters, "analysers": names if isinstance(names, list) else [names]},
        next(measure for measure, due in planted if due == "contradicted"),
    )
    for claim, (parameters, names, planted) in (CASES | DUE).items()
}


@pytest.fixture
def verdicts(api):
    return lambda sweep, claim: api.get(f"/v1/sweeps/{sweep}/claims?claim={claim}").json()["items"]


@pytest.mark.parametrize("claim", [c for c in REFUTED if registered_claims()[c].about_optimum])
def test_a_miss_before_convergence_is_inconclusive(service, verdicts, claim):
    found = verdicts(plant(service, *REFUTED[claim], noise=0.001, converged=False), claim)
    assert {(v["verdict"], "ten times as long" in v["reason"]) for v in found} == {
        ("inconclusive", True)
    }


@pytest.mark.parametrize(
    ("change", "values", "converged", "advice"),
    [
        ({}, lambda p: {}, None, "`reuse: false`"),
        ({}, lambda p: {"train.batch_sd": 0.1}, True, "constant learning rate"),
        ({}, lambda p: {"collapsed": 1}, True, "stuck in a collapse"),
        ({"d": 32}, lambda p: {}, True, "a larger d"),
        ({"d": [2, 4]}, lambda p: {}, True, "a larger d"),
        ({}, lambda p: {"uniformity_gap": 8 / p["d"]}, True, "a larger d"),
        ({}, lambda p: {"uniformity_gap": 0.4 * p["d"] ** -0.05}, True, "a larger d"),
        ({"N": 8}, lambda p: {}, True, "run N of 64"),
        ({}, lambda p: {"population_loss": -0.5}, True, "a linear map has a lower loss"),
        ({"N": [64, 8]}, lambda p: {"population_loss": -9 / p["N"] - 1}, True, "another config"),
    ],
)
def test_what_keeps_a_miss_from_refuting_a_limit(
    service, verdicts, change, values, converged, advice
):
    def measure(p, step):
        return {"uniformity_gap": 0.3} | values(p)

    sweep = plant(service, spec(LARGE | change), measure, 0.001, converged)
    verdict, *_ = verdicts(sweep, "uniformity")
    assert (verdict["verdict"], advice in verdict["reason"]) == ("inconclusive", True)


def test_the_papers_own_shell_is_thin(service, verdicts):
    """Sparse binary data at d = 256: 0.36 untrained, and 0.09 trained, twice the chi law."""
    document = spec({"d": 256, "dataset.dim": 1024})
    sweep = plant(service, document, lambda p, step: {"norm_cv": 0.09 if step else 0.36}, 0.01)
    assert verdicts(sweep, "thin_shell")[0]["verdict"] == "supported"


def test_a_move_within_noise_asks_for_seeds_and_not_for_steps(service, verdicts):
    def measure(p, step):
        late = (-0.02, 0.04, 0.07)[p["seed"]] * (step == 4)
        return dict.fromkeys(("alignment", "train.alignment"), 0.4 + late)

    (verdict,) = verdicts(plant(service, spec(), measure), "alignment_plateau")
    assert (verdict["verdict"], "steps" in verdict["reason"]) == ("inconclusive", False)


def test_a_control_is_shown_beside_its_own_bound(service, verdicts):
    def measure(p, step):
        return {"alignment": 0.6 if step else 0.83, "alignment_bound": 0.64 if step else 0.85}

    (verdict,) = verdicts(plant(service, spec(), measure), "alignment_bound")
    assert CheckResult(**verdict["checks"][0]).untrained == "0.83 (expected 0.85)"


def test_a_real_network_refutes_a_law_of_depth_only_once_it_has_converged(service, verdicts):
    """On overlapping classes, no linear layer can halve the scatter within them."""
    parameters = {"objective": "squared_error", "dataset": "digits", "encoder": "deep_linear"}
    parameters |= {"d": 16, "N": 1438, "steps": [4, 400], "lr": 0.01, "schedule": "cosine"}
    parameters |= {"augmentation_strength": 0}
    document = {"parameters": parameters, "analysers": [{"depth_laws": {"validation": False}}]}
    sweep = work_off(service, submit(service, document)).id
    claim = "geometric_compression&geometric_compression.largest_ratio=0.2"
    found = {one["fixed"]["steps"]: one["verdict"] for one in verdicts(sweep, claim)}
    assert found == {4: "inconclusive", 400: "contradicted"}
