"""GUPA and contextures through the service: their claims, their data and their figures."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.doubles import plan, plant, spec, submit, work_off

GUPA = {"objective": "gupa", "dataset": "digits", "encoder": "one_layer_cnn", "d": 4, "steps": 4}
LINEAR = {"objective": "gupa", "encoder": "linear", "dataset.dim": 8, "d": 4, "steps": 4}
SPAN = {"objective": "vicreg", "dataset.dim": 8, "d": 4, "steps": 4}
NOISES = {"dataset": ["digits", "matched_noise", "fractal_noise"], "fractal_noise.side": 8}
NOISES |= {"fractal_noise.exponent": [0, 2], "greyscale": True, "augmentation": "added_noise"}
COMPARED = {"swappable_functions": 0, "compared_functions": 4}


def both_losses(cka=0.98, loss=1.0, knn=0.5, gap=1.0):
    def values(p, step):
        if not step:
            return {"gupa_loss": 9, "solution_cka": 0.2, "solution_gap": 8, "knn_accuracy": 0.3}
        if p["objective"] == "gupa":
            return {"gupa_loss": 1, "solution_cka": 1, "solution_gap": 0, "knn_accuracy": 0.5}
        return {"gupa_loss": loss, "solution_cka": cka, "solution_gap": gap, "knn_accuracy": knn}

    return values


def transfer(matched, white):
    def values(p, step):
        found = {"digits": 0.5, "matched_noise": matched}.get(p["dataset"], white)
        return {"knn_accuracy": 0.3 if not step else 0.9 if p.get("dataset.exponent") else found}

    return values


def after(before, **trained):
    return lambda p, step: before | (trained if step else {})


def widths(*r2):
    return lambda p, step: {"cca_r2": r2[(8, 16, 64).index(p["mlp.width"])] if step else 0.3}


FLAT = {"whitening_exponent": 0.5, "whitening_above_band": 0.1}
# The trials that each is about, their analysers, and planted results with the verdict that is due.
CASES = {
    "gupa_equals_infonce": (
        LINEAR,
        ["gaussian_limit"],
        [
            (after({"infonce_excess": 0.001, "null_infonce_excess": 0}), "holds_without_training"),
            (after({"infonce_excess": -0.1, "null_infonce_excess": 0}), "contradicted"),
            (after({"infonce_excess": -0.1, "null_infonce_excess": -0.1}), "inconclusive"),
        ],
    ),
    "gupa_like_infonce": (
        GUPA | {"objective": ["gupa", "euclidean_infonce"]},
        ["allocation", "probe"],
        [
            (both_losses(), "supported"),
            (both_losses(cka=0.6), "contradicted"),
            (both_losses(cka=0.6, gap=0.01), "inconclusive"),
            (both_losses(loss=2.5), "contradicted"),
            (both_losses(knn=0.56), "contradicted"),
        ],
    ),
    "sinusoidal_filters": (
        GUPA,
        ["filters"],
        [
            (after({"sinusoid_r2": 0.2}, sinusoid_r2=0.7), "supported"),
            (after({"sinusoid_r2": 0.2}, sinusoid_r2=0.5), "contradicted"),
        ],
    ),
    "partial_whitening": (
        GUPA | {"augmentation": "circular_crop+added_noise"},
        ["sensitivity"],
        [
            (after(FLAT, whitening_exponent=-0.45), "supported"),
            (after(FLAT, whitening_exponent=-0.1), "contradicted"),
            (after(FLAT, whitening_exponent=-0.5, whitening_above_band=1), "contradicted"),
        ],
    ),
    "noise_transfers": (
        GUPA | NOISES,
        [{"probe": {"dataset": "digits"}}],
        [
            (transfer(matched=0.495, white=0.4), "supported"),
            (transfer(matched=0.45, white=0.4), "contradicted"),
            (transfer(matched=0.495, white=0.52), "contradicted"),
        ],
    ),
    "same_span": (
        SPAN | {"mlp.width": [64, 256]},
        ["exact_span"],
        [
            (after(COMPARED | {"cca_r2": 0.4}, cca_r2=0.98), "supported"),
            (after(COMPARED | {"cca_r2": 0.75}), "contradicted"),
            (after(COMPARED | {"cca_r2": 0.75, "swappable_functions": 1}), "inconclusive"),
            (after(COMPARED | {"cca_r2": 0.4, "swappable_functions": 1}), "contradicted"),
            (after(COMPARED | {"cca_r2": 0.5, "compared_functions": 8}), "not_applicable"),
        ],
    ),
    "diminishing_width": (
        SPAN | {"mlp.width": [8, 16, 64]},
        ["exact_span"],
        [
            (widths(0.6, 0.8, 0.95), "supported"),
            (widths(0.6, 0.7, 0.9), "contradicted"),
            (widths(0.9, 0.9, 0.9), "inconclusive"),
        ],
    ),
}


def verdicts(api, sweep, claim):
    return api.get(f"/v1/sweeps/{sweep}/claims?claim={claim}").raise_for_status().json()["items"]


@pytest.mark.parametrize(
    ("claim", "measure", "expected"),
    [(claim, *one) for claim, (_, _, planted) in CASES.items() for one in planted],
)
def test_planted_results_get_the_verdict_that_is_due(api, service, claim, measure, expected):
    parameters, analysers, _ = CASES[claim]
    sweep = plant(service, {"parameters": parameters, "analysers": analysers}, measure, noise=0.001)
    assert {one["verdict"] for one in verdicts(api, sweep, claim)} == {expected}


@pytest.mark.parametrize(
    ("claim", "change", "expected"),
    [
        ("gupa_equals_infonce", {"encoder": "mlp"}, ["not_applicable"]),
        ("gupa_like_infonce", {"objective": "gupa"}, []),
        ("sinusoidal_filters", {"objective": "vicreg"}, ["not_applicable"]),
        ("noise_transfers", {"fractal_noise.exponent": 2}, ["inconclusive"]),
        ("same_span", {"objective": "infonce", "mlp.width": 8}, ["not_applicable"]),
        ("same_span", {"anchor": "clean", "mlp.width": 8}, ["not_applicable"]),
        ("diminishing_width", {"mlp.width": [8, 16]}, ["inconclusive"]),
        ("diminishing_width", {"mlp.width": 8}, []),
    ],
)
def test_a_claim_is_judged_only_on_the_trials_that_it_is_about(
    api, service, claim, change, expected
):
    parameters, analysers, ((measure, _), *_) = CASES[claim]
    sweep = plant(service, {"parameters": parameters | change, "analysers": analysers}, measure)
    assert [one["verdict"] for one in verdicts(api, sweep, claim)] == expected


@pytest.mark.parametrize(
    ("claim", "change", "analyser", "advice"),
    [
        ("same_span", {"train_size": 4096}, "exact_span", "remove `train_size`"),
        ("same_span", {"mlp.width": 8}, "exact_span", "a wider encoder"),
        ("partial_whitening", {"augmentation": "circular_crop"}, "sensitivity", "with noise"),
        ("partial_whitening", {"augmentation": "added_noise"}, "sensitivity", "translation"),
        ("partial_whitening", {}, {"sensitivity": {"lowest": 0.1}}, "own band"),
    ],
)
def test_a_miss_outside_the_sources_terms_refutes_nothing(
    api, service, claim, change, analyser, advice
):
    parameters, _, (_, (miss, _), *_) = CASES[claim]
    sweep = plant(service, {"parameters": parameters | change, "analysers": [analyser]}, miss)
    verdict = verdicts(api, sweep, claim)[-1]
    assert (verdict["verdict"], advice in verdict["reason"]) == ("inconclusive", True)


def test_a_theorys_analysers_run_unnamed_only_where_its_parts_or_its_metric_do():
    def analysers(parameters, **fields):
        return set(plan({"parameters": parameters, **fields}).trials[0].analysers)

    usual = analysers({"dataset": "digits"})
    gupa = {"filters", "sensitivity", "allocation", "gaussian_limit", "power_spectrum"}
    assert analysers(GUPA) - usual == gupa
    context = {"dataset": "digits", "augmentation": "knn"}
    assert analysers(context) - usual == {"contexture", "exact_span"}
    assert "exact_span" in analysers({}, metric={"name": "cca_r2"}) - analysers({})


def test_noise_like_an_upload_trains_and_is_probed_on_it_whatever_the_name_holds_later(
    api, service, npz, images
):
    api.put("/v1/datasets/photos", content=npz(**images).read_bytes()).raise_for_status()
    parameters = GUPA | {"dataset": "matched_noise", "dataset.like": "photos", "N": 16}
    probe = {"probe": {"dataset": "photos"}}
    sweep = work_off(
        service, submit(service, {"parameters": parameters, "analysers": [probe], "seeds": 1})
    )
    shuffled = images | {
        "y_train": np.roll(images["y_train"], 1),
        "x_train": images["x_train"] // 2,
    }
    api.put("/v1/datasets/photos", content=npz(**shuffled).read_bytes()).raise_for_status()
    path = f"/v1/sweeps/{sweep.id}/analyse"
    api.post(path, json={"analysers": ["filters"]}).raise_for_status()
    work_off(service, sweep)
    (row,) = api.get(f"/v1/results?sweep={sweep.id}").json()["items"]
    assert row["probe.dataset"] == f"photos@{row['data_hash']}"
    assert (row["knn_accuracy"] > 0.6, "colour_purity" in row) == (True, True)
    assert api.post(path, json={"analysers": [probe]}).status_code == 409


def test_a_probe_on_other_data_never_overwrites_one_on_the_trials_own(api, service):
    parameters = {"dataset": "gaussian_mixture", "dataset.dim": 8, "d": 4, "steps": 1}
    own = {"parameters": parameters, "analysers": [{"probe": {"samples": 64}}], "seeds": 1}
    path = f"/v1/sweeps/{work_off(service, submit(service, own)).id}/analyse"
    answer = api.post(path, json={"analysers": [{"probe": {"dataset": "gaussian_mixture"}}]})
    assert (answer.status_code, "probe.dataset = ''" in answer.text) == (409, True)
    for name, cause in {
        "digits": "samples of shape",
        "laplace": "labelled",
        "digit": "digits",
    }.items():
        answer = api.post(path, json={"analysers": [{"probe": {"dataset": name}}]})
        assert (answer.status_code, cause in answer.text) == (422, True)


def test_the_figures_and_the_diagnosis_reach_the_report(api, service):
    small = {"samples": 256}
    names = ("filters", "sensitivity", "allocation", "power_spectrum", "contexture")
    document = {"parameters": GUPA, "analysers": [{name: small} for name in names], "seeds": 1}
    sweep = work_off(service, submit(service, document))
    (trial,) = api.get(f"/v1/sweeps/{sweep.id}/trials").json()["items"]
    drawn = api.get(f"/v1/trials/{trial['id']}/figures").raise_for_status().content
    assert Image.open(io.BytesIO(drawn)).size == (1755, 4 * 450)  # Ten panels, three to a row.
    report = api.get(f"/v1/sweeps/{sweep.id}/report").raise_for_status().text
    assert all(words in report for words in ("sinusoidal_filters", "step 4: contexture: "))
    assert report.index("<h3>Sinusoidal filters") < report.index("<b>Alignment plateau</b>")


def test_a_criterion_that_was_withheld_is_not_asked_for_again(api, service):
    context = {"dataset": "digits", "augmentation": "same_label", "lr": [0.01, 0.1], "steps": 2}
    sweep = work_off(
        service, submit(service, {"parameters": context, "analysers": ["contexture"]})
    ).id
    answer = api.get(f"/v1/scaling?sweep={sweep}&metric=captured_spectrum&by=d&best_over=lr")
    assert answer.status_code == 422
    assert "notes say why this one is withheld" in answer.text


def test_a_report_without_curves_says_that_it_leaves_series_undrawn(api, service):
    untrained = spec({"steps": 0, "temperature": [0.1, 0.2, 0.3, 0.4, 0.5]}, seeds=1)
    sweep = work_off(service, submit(service, untrained))
    report = api.get(f"/v1/sweeps/{sweep.id}/report").raise_for_status().text
    assert 'id="curves"' not in report
    assert "1 more series are not drawn" in report
