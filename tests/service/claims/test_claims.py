"""Verdicts: on planted results, where the right one is known, and on trained networks."""

import functools

import numpy as np
import pytest
from scipy.stats import binomtest

from cltheory_core.theory.infonce import gaussian_norm_cv
from cltheory_service.claims.base import registered_claims
from cltheory_service.claims.checks import Check, Reading
from cltheory_service.claims.judgement import judge
from cltheory_service.scaling.seeds import Uncertain
from tests import doubles
from tests.doubles import plant, submit, work_off
from tests.service.claims.test_estimation_and_structure import DUE
from tests.service.claims.test_exact_results import EXACT
from tests.service.claims.test_optima import CASES

ROOMY = [{name: {"samples": 1024}} for name in ("gaussianity", "alignment", "finite_batch")]
spec = functools.partial(doubles.spec, analysers=ROOMY)
GRID = {"d": [4, 8, 16], "N": [64, 128, 256]}
NULLS = {
    "excess_kurtosis": -0.3,
    "unit_mardia_kurtosis": -0.3,
    "unit_mardia_skewness": 0.01,
    "worst_direction_ks": 0.01,
}


def lawful(p):
    return {
        "alignment": 0.49,
        "train.alignment": 0.49,
        "alignment_bound": 0.5,
        "uniformity_gap": 0.01,
        "norm_cv": gaussian_norm_cv(p["d"]) / 3,
        "loss_sd": p["N"] ** -0.5,
        "loss_bias": 1 / p["N"],
        **NULLS,
        **{f"null_{name}": value for name, value in NULLS.items()},
    }


BREACHES = {
    "alignment_bound": [lambda p: {"alignment": 0.55}],
    "alignment_plateau": [lambda p: {"alignment": 0.8, "train.alignment": 0.8}],
    "uniformity": [lambda p: {"uniformity_gap": 0.3 if p["d"] == 16 else 0.01}],
    "thin_shell": [
        lambda p: {"norm_cv": 0.5},
        lambda p: {"norm_cv": 0.2 * p["d"] ** 0.2},
    ],
    "gaussian_projections": [lambda p, name=name: {name: 0.3} for name in NULLS],
    "finite_batch_rate": [lambda p: {"loss_sd": p["N"] ** -0.2}, lambda p: {"loss_bias": -0.1}],
}
# The trials that each is about, values that bear it out, and values that do not.
VJE_CASES = {
    "vje_ablations": (
        {"vje.variance": "scalar", "steps": 10**7 // 8},
        {"collapsed": 1, "knn_accuracy": 0.1},
        {"collapsed": 0, "knn_accuracy": 0.8},
    ),
    "vje_posterior_collapse": (
        {"vje.beta": 0, "steps": 10**7 // 8},
        {"posterior_variance": 0.001},
        {"posterior_variance": 0.7},
    ),
    "vje_repulsion": (
        {},
        {"attraction_ratio": 1.2, "mean_angle": 2.5},
        {"attraction_ratio": 1.2, "mean_angle": 1.2},
    ),
}
EACH_BREACH = [(claim, breach) for claim, some in BREACHES.items() for breach in some]


@pytest.fixture
def verdicts(api):
    def ask(sweep, claim=None, query=""):
        path = f"/v1/sweeps/{sweep}/claims?{f'claim={claim}&' if claim else ''}{query}"
        return api.get(path).raise_for_status().json()["items"]

    return ask


def findings(items):
    return {item["verdict"] for item in items}


def test_every_claim_has_a_breach_here():
    assert {*BREACHES, *VJE_CASES, *CASES, *DUE, *EXACT} == set(registered_claims())


@pytest.mark.parametrize(("claim", "breach"), EACH_BREACH)
def test_a_breach_contradicts_its_claim(service, verdicts, claim, breach):
    sweep = plant(service, spec(GRID), lambda p, step: lawful(p) | breach(p), noise=0.002)
    assert findings(verdicts(sweep, claim)) == {"contradicted"}


@pytest.mark.parametrize(("claim", "breach"), EACH_BREACH)
def test_a_breach_that_training_mends_supports_its_claim(service, verdicts, claim, breach):
    sweep = plant(
        service, spec(GRID), lambda p, step: lawful(p) | ({} if step else breach(p)), 0.002
    )
    assert findings(verdicts(sweep, claim)) == {"supported"}


def test_gaussianity_on_other_data_says_so_and_gets_no_verdict(service, verdicts, series):
    shifted = [{"gaussianity": {"samples": 1024, "dataset": "laplace"}}, *ROOMY[1:]]
    sweep = plant(service, spec(GRID, analysers=shifted), lambda p, step: lawful(p), 0.002)
    assert findings(verdicts(sweep, "thin_shell")) == {"not_applicable"}
    assert findings(verdicts(sweep, "uniformity")) == {"holds_without_training"}
    note = "gaussianity measures it on the data set laplace"
    assert note in series("metric=norm_cv&by=d")[0]["notes"]
    assert note not in series("metric=alignment&by=d")[0]["notes"]


@pytest.mark.parametrize("claim", VJE_CASES)
def test_a_claim_about_vje_is_judged_on_the_trials_that_it_is_about(service, verdicts, claim):
    parameters, kept, broken = VJE_CASES[claim]
    parameters = {"objective": "vje", "dataset": "gaussian_mixture"} | parameters
    document = spec(parameters, analysers=["posterior", "spectrum", "probe"], seeds=6)

    def finding(after, before, **changes):
        changed = document | {"parameters": document["parameters"] | changes, "reuse": False}
        (verdict,) = verdicts(
            plant(service, changed, lambda p, step: after if step else before), claim
        )
        return verdict["verdict"]

    assert (finding(kept, broken), finding(broken, kept)) == ("supported", "contradicted")
    if claim == "vje_ablations":  # A short run, or one that learns nothing, refutes nothing.
        assert finding(broken, kept, steps=10_000) == finding(broken, broken) == "inconclusive"
        assert finding(kept, broken, **{"vje.variance": "diagonal", "vje.nu": "inf"}) == "supported"
    other = {"vje.variance": "diagonal", "vje.jacobian": False, "vje.beta": 1}
    assert finding(kept, broken, **other) == "not_applicable"
    assert verdicts(plant(service, spec(), lambda p, step: lawful(p)), claim) == []


@pytest.mark.parametrize("collapsed", [0, 1])
def test_three_seeds_that_agree_do_not_settle_a_share(service, verdicts, collapsed):
    document = spec({"objective": "vje", "vje.variance": "scalar"}, analysers=["spectrum"], seeds=3)
    advice = "about 6 seeds" if collapsed else "of the samples that the paper's do"
    sweep = plant(service, document, lambda p, step: {"collapsed": collapsed if step else 0})
    (verdict,) = verdicts(sweep, "vje_ablations")
    assert (verdict["verdict"], advice in verdict["reason"]) == ("inconclusive", True)
    exact = binomtest(3 * (1 - collapsed), 3).proportion_ci()
    assert verdict["checks"][0]["ci"] == pytest.approx([exact.low, exact.high])


@pytest.mark.parametrize(("ratio", "finding"), [(0.9, "not_applicable"), (1.1, "inconclusive")])
def test_a_right_angle_shows_no_repulsion_and_none_is_due_under_the_threshold(
    service, verdicts, ratio, finding
):
    values = {"attraction_ratio": ratio, "mean_angle": 1.57}
    sweep = plant(
        service, spec({"objective": "vje"}, analysers=["posterior"]), lambda p, step: values
    )
    assert findings(verdicts(sweep, "vje_repulsion")) == {finding}


def test_what_was_true_untrained_gives_training_no_credit_though_it_got_a_little_better(
    service, verdicts
):
    def measure(p, step):
        return lawful(p) | {"uniformity_gap": 0.001 if step else 0.02}

    found = verdicts(plant(service, spec(GRID), measure, noise=0.002))
    assert (len(found), findings(found)) == (18, {"holds_without_training"})


def test_a_verdict_has_its_series_its_numbers_and_a_tolerance_that_can_be_set(service, verdicts):
    def measure(p, step):
        return {"uniformity_gap": 0.1 + 0.001 * p["seed"] if step else 0.7}

    sweep = plant(service, spec(), measure)
    (verdict,) = verdicts(sweep, "uniformity")
    (check,) = verdict["checks"]
    assert (verdict["id"], verdict["fixed"]["N"], check["at"]) == ("uniformity", 8, {"d": 4})
    assert (check["value"], check["control"], check["tolerance"]) == pytest.approx(
        (0.101, 0.7, 0.05)
    )
    assert check["ci"] == pytest.approx(
        [0.101 + s * 4.3027 * 0.001 / 3**0.5 for s in (-1, 1)], 1e-5
    )
    assert "0.101" in verdict["reason"]
    (lenient,) = verdicts(sweep, "uniformity", "uniformity.tolerance=0.2")
    assert (lenient["verdict"], lenient["tolerances"]) == (
        "supported",
        {"tolerance": 0.2, "subspace": 0.25},
    )


def ramp(step):
    """Each quarter's move is small, but no smaller than the one before."""
    return dict.fromkeys(("alignment", "train.alignment"), 0.4 + step / 100)


def steepening(p):
    return {"loss_sd": {64: 1, 128: 0.95, 256: 0.75}[p["N"]]}


@pytest.mark.parametrize(
    ("claim", "change", "advice"),
    [
        (
            "alignment_bound",
            lambda p, step: {"alignment": 0.52 + 0.02 * (p["seed"] - 1)},
            "seeds in all",
        ),
        ("alignment_plateau", lambda p, step: {"train.alignment": step / 10}, "more steps"),
        ("alignment_plateau", lambda p, step: ramp(step), "more steps"),
        ("finite_batch_rate", lambda p, step: steepening(p), "larger N"),
        (
            "finite_batch_rate",
            lambda p, step: {"loss_sd": 1, "loss_bias": 100 / p["N"]},
            "larger N",
        ),
        ("finite_batch_rate", lambda p, step: {"loss_bias": (p["N"] - 100) / 1000}, "change sign"),
        (
            "uniformity",
            lambda p, step: {"uniformity_gap": 0.01 if step else (0.04, 0.2, 0.9)[p["seed"]]},
            "more seeds",
        ),
    ],
)
def test_a_miss_that_cannot_refute_is_inconclusive_and_says_what_to_run(
    service, verdicts, claim, change, advice
):
    sweep = plant(service, spec(GRID), lambda p, step: lawful(p) | change(p, step))
    for verdict in verdicts(sweep, claim):
        assert (verdict["verdict"], advice in verdict["reason"]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("alignment", "finding"), [(0.3, "holds_without_training"), (0.9, "inconclusive")]
)
def test_an_estimate_of_eta2_can_confirm_the_bound_and_never_refute_it(
    service, verdicts, alignment, finding
):
    values = {"alignment": alignment, "alignment_bound_estimate": 0.5}
    sweep = plant(service, spec({"dataset": "laplace"}), lambda p, step: values)
    assert findings(verdicts(sweep, "alignment_bound")) == {finding}


def test_one_seed_settles_nothing(service, verdicts):
    sweep = plant(service, spec(GRID, seeds=1), lambda p, step: lawful(p) | {"uniformity_gap": 5})
    assert findings(verdicts(sweep)) == {"inconclusive"}


@pytest.mark.parametrize(
    ("lost", "advice"), [(None, "0 of 3 trials finished at d = 16"), ({}, "was not measured")]
)
def test_a_lost_cell_keeps_the_rest_from_supporting_a_claim(service, verdicts, lost, advice):
    sweep = plant(
        service, spec({"d": [4, 16]}), lambda p, step: lost if p["d"] == 16 else lawful(p)
    )
    (verdict,) = verdicts(sweep, "uniformity")
    assert (verdict["verdict"], advice in verdict["reason"]) == ("inconclusive", True)


def test_a_sweep_that_has_not_ended_is_inconclusive(service, verdicts):
    found = verdicts(submit(service, spec()).id)
    assert (findings(found), found[0]["reason"]) == (
        {"inconclusive"},
        "3 of its trials have yet to end.",
    )


def test_claims_do_not_apply_outside_their_conditions(service, verdicts):
    grid = {"dataset": "gaussian_mixture", "objective": ["supervised", "ntxent"], "d": 64}
    found = verdicts(plant(service, spec(grid, analysers=["alignment"]), lambda p, step: lawful(p)))
    assert {v["id"] for v in found if v["verdict"] != "not_applicable"} == {"alignment_bound"}
    reasons = {v["fixed"]["objective"]: v["reason"] for v in found if v["id"] == "thin_shell"}
    assert "supervised is not one" in reasons["supervised"]
    assert "more than the 32 dimensions" in reasons["ntxent"]


def test_many_checks_at_their_limit_are_rarely_a_contradiction():
    random = np.random.default_rng(0)

    def check():
        deviation = Uncertain.mean_of(random.normal(1, 0.1, 3).tolist())
        return Check("x", 0, deviation, Reading(0, 0), {}, tolerance=1)

    found = [judge([check() for _ in range(16)])[0] for _ in range(1000)]
    assert found.count("contradicted") < 40


def test_a_control_that_misses_for_one_seed_only_is_no_support(service, verdicts):
    def measure(p, step):
        return {"uniformity_gap": 0.01 if step else (0.005, 0.005, 0.9)[p["seed"]]}

    assert findings(verdicts(plant(service, spec(), measure), "uniformity")) == {
        "holds_without_training"
    }


@pytest.mark.parametrize(
    "query", ["claim=thinshell", "uniformity.tol=1", "uniformity.tolerance=0", "d=4"]
)
def test_a_bad_option_is_refused(api, service, query):
    assert api.get(f"/v1/sweeps/{submit(service, spec()).id}/claims?{query}").status_code == 422


def test_trained_networks_get_the_verdicts_that_theory_expects(service, verdicts):
    """A linear map of Gaussian data needs no training. An mlp does, and fails without it."""
    grid = {"encoder": ["linear", "mlp"], "mlp.width": 64, "dataset.dim": 128, "d": 8, "N": 64}
    grid |= {"steps": 200, "learning_rate": [1e-9, 0.003]}
    analysers = {"alignment": {}, "gaussianity": {}, "finite_batch": {"sizes": [16, 256]}}
    for options in analysers.values():
        options["validation"] = False
    found = verdicts(
        work_off(service, submit(service, spec(grid, analysers=analysers, seeds=4))).id
    )
    by = {
        (v["id"], v["fixed"]["encoder"], v["fixed"]["learning_rate"]): v["verdict"] for v in found
    }
    exact = BREACHES.keys() - {"thin_shell"}  # At d = 8 even a Gaussian's shell is thick.
    assert {by[claim, "linear", 1e-9] for claim in exact} == {"holds_without_training"}
    assert by["uniformity", "mlp", 0.003] == "supported"
    assert by["uniformity", "mlp", 1e-9] == "inconclusive"
    assert "contradicted" not in by.values()


@pytest.mark.parametrize(("d", "temperature", "rank"), [(32, 5, 2), (256, 1, 25)])
def test_a_collapsed_embedding_is_not_uniform_though_its_gap_is_small(
    service, verdicts, d, temperature, rank
):
    gap = (1 / rank - 1 / d) / (2 * temperature**2)
    grid = {"d": d, "dataset.dim": 256, "temperature": temperature}
    sweep = plant(service, spec(grid), lambda p, step: {"uniformity_gap": gap})
    assert verdicts(sweep, "uniformity")[0]["checks"][0]["status"] == "fails"


def test_the_rate_of_the_excess_loss_is_reported_and_decides_nothing(service, verdicts):
    def measure(p, step):
        return lawful(p) | {"population_loss": -p["N"] / 100}

    (verdict,) = verdicts(plant(service, spec({"N": GRID["N"]}), measure), "finite_batch_rate")
    excess = verdict["checks"][-1]
    assert (excess["status"], excess["decisive"]) == ("fails", False)
    assert verdict["verdict"] == "holds_without_training"


def test_a_few_survivors_cannot_support_a_claim(service, verdicts):
    sweep = plant(service, spec(seeds=10), lambda p, step: lawful(p) if p["seed"] < 3 else None)
    assert "3 of 10 trials finished" in verdicts(sweep, "uniformity")[0]["reason"]
