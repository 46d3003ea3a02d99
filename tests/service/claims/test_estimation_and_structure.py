"""NCE, I-Con and the inside of networks through the service: claims, series and figures."""

import io

import numpy as np
import pytest
from PIL import Image

from cltheory_service.results.charts import stored_charts
from cltheory_service.store import trials
from tests.doubles import plan, plant, submit, work_off

NCE = {"objective": "nce", "d": 2, "steps": 4}
SIZES, RATIOS = NCE | {"N": [100, 400, 1600]}, NCE | {"nce.noise_ratio": [1, 10]}
CLASSIFIER = {"objective": "supervised", "dataset": "digits", "encoder": "linear", "steps": 4}
DECAYS = CLASSIFIER | {"weight_decay": [0, 0.01, 0.1], "lr": 3}


def errors(law, metric="parameter_mse", **others):
    return lambda p, step: {metric: law(p) if step else 3} | others


def aligned(*by_decay):
    def values(p, step):
        return {
            "relation_excess": by_decay[(0, 0.01, 0.1).index(p["weight_decay"])] if step else 0.1
        }

    return values


def ansatz(trained, null):
    return lambda p, step: {
        "ansatz_correlation": trained if step else 0.85,
        "null_ansatz_correlation": null if step else 0.85,
    }


def collapsing(zero_from=1, nc1=0.5, nc3=0.9, nc4=0.0):
    def values(p, step):
        found = {
            "nc1": nc1**step,
            "nc2_norms": 0.9**step,
            "nc2_angles": 0.9**step,
            "nc3": nc3**step,
        }
        found |= {"nc4": nc4 if step else 0.9, "classifier_error": 0.2 * (step < zero_from)}
        return {f"{name}:train": value for name, value in found.items()}

    return values


def depth(rate, r2, untrained, trained, fit):
    def values(p, step):
        held_out = {rate: untrained, r2: 0.1}
        return held_out | {
            f"{rate}:train": trained if step else untrained,
            f"{r2}:train": step and fit,
        }

    return values


COMPRESSION = ("compression_ratio", "compression_r2", 1)
DISCRIMINATION = ("discrimination_slope", "discrimination_r2", 0)
# The trials that each is about, their analyser, and planted results with the verdict that is due.
DUE = {
    "self_normalisation": (
        SIZES,
        "density",
        [
            (errors(lambda p: p["N"] ** -0.5, "log_z_error"), "supported"),
            (errors(lambda p: 0.2, "log_z_error", parameter_mse=1), "contradicted"),
            (errors(lambda p: 0.2, "log_z_error"), "inconclusive"),
            (errors(lambda p: 8 * p["N"] ** -0.5, "log_z_error", parameter_mse=1), "inconclusive"),
            (errors(lambda p: 0.2, "log_z_error", distance_to_optimum=2), "inconclusive"),
        ],
    ),
    "nce_rate": (
        SIZES,
        "density",
        [
            (errors(lambda p: 5 / p["N"]), "supported"),
            (errors(lambda p: p["N"] ** -0.5), "contradicted"),
            (errors(lambda p: p["N"] ** -1.5), "contradicted"),
            (errors(lambda p: 1, distance_to_optimum=2), "inconclusive"),
        ],
    ),
    "more_noise": (
        RATIOS,
        "density",
        [
            (errors(lambda p: 1 + 1 / p["nce.noise_ratio"]), "supported"),
            (errors(lambda p: 1), "contradicted"),
            (errors(lambda p: 1, expected_parameter_mse=1), "inconclusive"),
        ],
    ),
    "decay_aligns": (
        DECAYS,
        "layer_relations",
        [
            (aligned(0.3, 0.3, 0.5), "supported"),
            (aligned(0.5, 0.5, 0.5), "contradicted"),
            (aligned(0.3, 0.7, 0.5), "contradicted"),
        ],
    ),
    "weights_follow_gradients": (
        CLASSIFIER,
        "feature_ansatz",
        [
            (ansatz(0.95, null=0.8), "supported"),
            (ansatz(0.6, null=0.5), "contradicted"),
            (ansatz(0.95, null=0.95), "inconclusive"),
        ],
    ),
    "terminal_collapse": (
        CLASSIFIER | {"weight_decay": 0.01},
        "neural_collapse",
        [
            (collapsing(), "supported"),
            (collapsing(nc1=0.99), "contradicted"),
            (collapsing(nc1=0.9), "inconclusive"),
            (collapsing(nc3=1.1), "contradicted"),
            (collapsing(nc4=0.1), "contradicted"),
            (collapsing(zero_from=3, nc1=0.9), "inconclusive"),
            (collapsing(zero_from=4), "inconclusive"),
            (collapsing(zero_from=5), "inconclusive"),
        ],
    ),
    "geometric_compression": (
        CLASSIFIER,
        "depth_laws",
        [
            (depth(*COMPRESSION, 0.5, 0.98), "supported"),
            (depth(*COMPRESSION, 0.5, 0.6), "contradicted"),
            (depth(*COMPRESSION, 1.2, 0.98), "contradicted"),
        ],
    ),
    "linear_discrimination": (
        CLASSIFIER,
        "depth_laws",
        [
            (depth(*DISCRIMINATION, 0.05, 0.98), "supported"),
            (depth(*DISCRIMINATION, 0.05, 0.6), "contradicted"),
            (depth(*DISCRIMINATION, -0.05, 0.98), "contradicted"),
        ],
    ),
}


def verdicts(api, sweep, claim):
    items = api.get(f"/v1/sweeps/{sweep}/claims?claim={claim}").raise_for_status().json()["items"]
    return [item["verdict"] for item in items]


def run(service, parameters, **fields):
    return work_off(service, submit(service, {"parameters": parameters, "seeds": 1} | fields))


@pytest.mark.parametrize(
    ("claim", "measure", "expected"),
    [(claim, *one) for claim, (_, _, planted) in DUE.items() for one in planted],
)
def test_planted_results_get_the_verdict_that_is_due(api, service, claim, measure, expected):
    parameters, analyser, _ = DUE[claim]
    sweep = plant(
        service, {"parameters": parameters, "analysers": [analyser]}, measure, noise=0.001
    )
    assert verdicts(api, sweep, claim) == [expected]


@pytest.mark.parametrize(
    ("claim", "change", "expected"),
    [
        ("nce_rate", {"N": 100}, []),
        ("nce_rate", {"weight_decay": 0.1}, ["not_applicable"]),
        ("decay_aligns", {"weight_decay": 0.1}, []),
        ("terminal_collapse", {"dataset": "gaussian_mixture"}, ["not_applicable"]),
        ("geometric_compression", {"objective": "vicreg"}, []),
        ("geometric_compression", {"dataset": "gaussian_mixture"}, ["contradicted"]),
    ],
)
def test_a_claim_is_judged_only_on_the_trials_that_it_is_about(
    api, service, claim, change, expected
):
    parameters, analyser, ((measure, _), *_) = DUE[claim]
    sweep = plant(service, {"parameters": parameters | change, "analysers": [analyser]}, measure)
    assert verdicts(api, sweep, claim) == expected


def test_a_mean_squared_error_is_supported_though_single_seeds_go_the_other_way(api, service):
    def law(p):
        return 2 if p["nce.noise_ratio"] == 1 else 1 if p["seed"] else 2.1

    sweep = plant(service, {"parameters": RATIOS, "seeds": 20}, errors(law))
    assert verdicts(api, sweep, "more_noise") == ["supported"]


@pytest.mark.parametrize("change", [{"N": 100}, {"nce.noise_scale": 0.5}], ids=str)
def test_one_n_or_a_caution_keeps_a_miss_from_refuting(api, service, change):
    miss = errors(lambda p: 0.2, "log_z_error", parameter_mse=1)
    sweep = plant(service, {"parameters": SIZES | change}, miss, noise=0.001)
    assert verdicts(api, sweep, "self_normalisation") == ["inconclusive"]


def test_a_decay_that_stops_all_learning_refutes_nothing(api, service):
    def measure(p, step):
        loss = 2.3 if p["weight_decay"] == 0.1 else 2 / (1 + step)
        return aligned(0.3, 0.5, 0.1)(p, step) | {"train.loss": loss}

    sweep = plant(service, {"parameters": DECAYS, "analysers": ["layer_relations"]}, measure, 0.001)
    assert verdicts(api, sweep, "decay_aligns") == ["inconclusive"]


def test_a_dimension_that_is_tied_to_n_stays_in_one_series(api, service):
    sweep = plant(
        service, {"parameters": NCE | {"d": [1, 2, 3], "N": "100 d"}}, errors(lambda p: 1)
    )
    (series,) = api.get(f"/v1/scaling?sweep={sweep}&metric=parameter_mse&by=N").json()["series"]
    assert len(series["points"]) == 3


def test_the_error_of_real_estimates_falls_as_one_over_n_beside_its_theory(api, service):
    ica = {"nce.energy": "ica", "dataset": "mixed_laplace", "d": 3, "N": [500, 8000], "steps": 300}
    sweep = run(service, NCE | ica | {"log_points": 1}, seeds=12)
    (series,) = api.get(f"/v1/scaling?sweep={sweep.id}&metric=parameter_mse&by=N").json()["series"]
    assert series["theory"]["exponents"] == {"N": -1}
    assert series["fit"]["exponents"]["N"]["value"] == pytest.approx(-1, abs=0.2)
    assert all(0.5 < point["mean"] / point["theory"] < 2 for point in series["points"])


def test_a_densitys_dimensions_form_one_series(api, service):
    sweep = run(service, NCE | {"d": [1, 2, 4]})
    for by in ("d", "dataset.dim"):
        (series,) = api.get(f"/v1/scaling?sweep={sweep.id}&metric=total_mass&by={by}").json()[
            "series"
        ]
        assert [point[by] for point in series["points"]] == [1, 2, 4]
    assert api.get(f"/sweeps/{sweep.id}").status_code == 200
    judged = api.get(f"/v1/sweeps/{sweep.id}/claims").json()["items"]
    assert {verdict["id"] for verdict in judged} == {"self_normalisation"}


def test_the_five_axes_are_enough_and_those_without_effect_merge():
    axes = {"temperature": [0.2, 0.5], "augmentation_strength": [0.2, 0.4], "d": 2, "N": 64}
    planned = plan({"parameters": {"objective": "nce"} | axes, "seeds": 2})
    assert [trial.parameters["augmentation_strength"] for trial in planned.trials] == [0, 0]
    assert [*planned.trials[0].analysers] == ["density"]
    assert len(planned.warnings) == 3  # Each idle axis, and the two seeds.
    both = {"objective": "icon", "icon.preset": ["infonce", "tsne"], "augmentation": "masking"}
    assert len(plan({"parameters": both | axes, "seeds": 1}).trials) == 4 + 1


def test_analysers_run_unnamed_only_where_their_parts_do():
    def analysers(**parameters):
        return set(plan({"parameters": {"dataset": "digits"} | parameters}).trials[0].analysers)

    usual = analysers()
    assert analysers(objective="supervised") - usual == {"neural_collapse"}
    assert analysers(encoder="deep_linear") - usual == {"depth_laws"}
    assert "alignment" not in analysers(objective="icon", **{"icon.preset": "tsne"})
    assert analysers(d=2) - usual == analysers(objective="icon") - usual == {"embedding_map"}
    assert "clustering" in analysers(objective="icon", **{"icon.preset": "kmeans"})


@pytest.mark.parametrize(
    ("parameters", "analyser", "titles"),
    [
        (NCE | {"d": 1}, "density", {"Learned density"}),
        (NCE, "density", {"Learned density", "The true density"}),
        (NCE | {"dataset": "own", "N": 200}, "density", {"The held-out density"}),
        (CLASSIFIER | {"d": 2}, "embedding_map", {"Held-out embeddings"}),
        (CLASSIFIER, "layer_relations", {"H and Z of the outputs"}),
        (CLASSIFIER, "spectral_cosines", {"Top of the Hessian's spectrum", "Spectra of H and Z"}),
        (CLASSIFIER | {"encoder": "mlp"}, "depth_laws", {"Compression, training split"}),
    ],
)
def test_an_analysers_figures_are_stored_and_drawn(api, service, npz, parameters, analyser, titles):
    x = np.random.default_rng(0).standard_normal((400, 2))
    api.put("/v1/datasets/own", content=npz(x_train=x[:200], x_test=x[200:]).read_bytes())
    few = [{analyser: {"samples": 64}}]
    (trial,) = trials.of_sweep(service.db, run(service, parameters, analysers=few).id)
    charts = stored_charts(service.db, service.state.storage, trial.id)
    assert titles <= {chart.title for chart in charts}
    drawn = api.get(f"/v1/trials/{trial.id}/figures").raise_for_status()
    assert np.asarray(Image.open(io.BytesIO(drawn.content))).std() > 10


def test_a_report_shows_the_training_split_that_its_verdicts_are_about(api, service):
    sweep = run(service, CLASSIFIER | {"d": [4, 8]}, analysers=["neural_collapse"])
    assert "On the training split: tr(S_W" in api.get(f"/sweeps/{sweep.id}/metrics").text
    sweep = run(service, CLASSIFIER | {"objective": "icon", "icon.preset": "pca"}, analysers=[])
    assert "No claim is about these trials" in api.get(f"/sweeps/{sweep.id}").text
