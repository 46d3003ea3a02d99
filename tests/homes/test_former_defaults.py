"""What the upgrade makes of 0.9.0's trials that ran with decay and epochs, on stored data."""

import json

import pytest

from cltheory_core import configure
from cltheory_service.store.migrations.later_options import with_options_of_0009
from tests.doubles import submit, work_off


@pytest.fixture
def version():
    return "small/0.9.0"


def test_added_trials_keep_the_former_defaults_and_a_new_sweep_gets_todays(
    api, service, named, rows, series
):
    sweep = service.sweep(named("recipe"))
    api.post(f"/v1/sweeps/{sweep.id}/extend", json={"seeds": [9]}).raise_for_status()
    work_off(service, sweep)
    kept = rows(f"sweep={sweep.id}")
    assert (len(kept), {(r["decay_biases"], r["whole_batches"]) for r in kept}) == (
        8,
        {(True, True)},
    )
    assert {(row["N"], row["steps"]) for row in kept} == {(32, 88), (512, 4)}
    assert {(row["sensitivity.lowest"], row["sensitivity.highest"]) for row in kept} == {(0.1, 0.3)}
    again = rows(f"sweep={work_off(service, submit(service, sweep.spec)).id}")
    assert {(r["N"], r["steps"], "reused_from" in r) for r in again} == {
        (32, 90, False),
        (512, 6, False),
    }
    assert len(series("metric=knn_accuracy&by=N&dataset=digits")) == 2


def test_a_stored_accuracy_gets_its_held_out_noise_and_other_metrics_wait_for_it(
    service, named, rows, series
):
    def point(metric):
        (found,) = series(f"metric={metric}&by=d&N=32&sweep={sweep.id}")
        return found["points"][0], " ".join(found["notes"])

    sweep = service.sweep(named("recipe"))
    accuracy, _ = point("knn_accuracy")
    error = (accuracy["mean"] * (1 - accuracy["mean"]) / 359) ** 0.5
    assert accuracy["ci"][1] - accuracy["ci"][0] > 2 * 1.96 * error
    before, notes = point("alignment")
    assert (before["ci"], "cltheory analyse" in notes) == (None, True)
    service.analyse(sweep.id, json.dumps({"analysers": ["alignment"]}).encode())
    work_off(service, sweep)
    after, notes = point("alignment")
    assert (after["mean"], "cltheory analyse" in notes) == (before["mean"], False)
    assert after["ci"][0] < after["mean"] < after["ci"][1]


def test_a_sigreg_trial_from_before_format_9_had_two_views_and_no_chunks():
    today = configure({"objective": "sigreg"})
    later = ("micro_batch", "sigreg.views", "sigreg.small_")
    then = {name: value for name, value in today.parameters.items() if not name.startswith(later)}
    assert configure(with_options_of_0009(then)).fingerprint == today.fingerprint
    assert with_options_of_0009(then) == today.parameters
