"""Searches and rankings, on results that are made up."""

import math

import pytest
from scipy import stats

from cltheory_core.metrics import Measurement
from cltheory_service.scheduling.driver import jobs
from cltheory_service.store import lifecycle, trials
from cltheory_workers.messages import TrialUpdate
from tests.doubles import next_job, plant, spec, submit, work_off

SPACE = {"lr": {"min": 1e-5, "max": 1, "scale": "log"}, "d": [4, 8, 16]}
BAYES = {"method": "bayes", "metric": {"name": "train.loss"}, "analysers": [], "seeds": 2}


def bowl(p, step=None):
    """The mean over two seeds is least at a rate of 0.01, and each seed's own is far from there."""
    x = math.log10(p["learning_rate"])
    return {"train.loss": (x + 2 + (2 if p["seed"] else -2)) ** 2 + (p["d"] != 8)}


def rates(service, sweep_id):
    drawn = {
        t.draw.index: t.parameters["learning_rate"] for t in trials.of_sweep(service.db, sweep_id)
    }
    return [drawn[index] for index in range(len(drawn))]


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_bayes_closes_in_on_the_best_mean_over_seeds(service, api, goal, sign):
    document = spec(
        SPACE, **BAYES | {"run_cap": 40, "metric": {"name": "train.loss", "goal": goal}}
    )
    sweep = plant(service, document, lambda p, _: {"train.loss": sign * bowl(p)["train.loss"]})
    misses = [abs(math.log10(rate) + 2) for rate in rates(service, sweep)]
    assert (len(misses), api.get(f"/v1/sweeps/{sweep}").json()["state"]) == (40, "finished")
    near = sum(miss < 1 for miss in misses[8:])  # Of random draws, 2 in 5 would be.
    assert stats.binomtest(near, 32, 0.4, alternative="greater").pvalue < 0.01
    best = api.get(f"/v1/sweeps/{sweep}/best").json()["configurations"][0]
    assert (best["config"]["d"], best["mean"]) == (8, pytest.approx(4 * sign, abs=0.1))
    assert "Best configurations" in api.get(f"/sweeps/{sweep}").text


def test_a_search_chooses_alike_in_whatever_order_its_results_come(service):
    document = spec(SPACE, **BAYES, run_cap=16)
    sweep = submit(service, document)
    storage = service.state.storage.uri
    while job := next_job(service, sweep):
        taken = [job]
        while later := jobs.next_job(service.db, sweep, storage, taken):
            taken.append(later)
        for trial in taken[-1].trials:
            loss = bowl(trial.parameters | {"seed": trial.seed})["train.loss"]
            point = Measurement("train.loss", 4, "embedding", loss)
            news = TrialUpdate(id=trial.id, attempt=1, state="finished", measurements=[point])
            jobs.record(service.db, lifecycle.take_over(service.db, sweep.id), job, [news])
    assert rates(service, sweep.id) == rates(service, plant(service, document, bowl))
    assert (
        rates(service, sweep.id)[8:]
        != rates(service, plant(service, document | {"search_seed": 1}, bowl))[8:]
    )


def test_bayes_keeps_away_from_where_a_seed_diverges_and_ranks_no_survivor(service, api):
    def cliff(p, _):
        return (
            None if p["seed"] and p["learning_rate"] > 1e-3 else {"train.loss": -p["learning_rate"]}
        )

    sweep = plant(service, spec(SPACE, **BAYES, run_cap=40), cliff)
    assert sum(rate > 1e-3 for rate in rates(service, sweep)[20:]) < 9  # At random, 12.
    ranking = api.get(f"/v1/sweeps/{sweep}/best").json()
    assert 3e-4 < ranking["configurations"][0]["config"]["learning_rate"] <= 1e-3
    assert "diverged" in ranking["notes"][0]


def test_bayes_tries_no_cell_twice_and_none_that_is_excluded(service, rows):
    space = {"lr": [1e-3, 1e-2, 1e-1, 1], "d": [4, 8, 16]}
    sweep = plant(service, spec(space, **BAYES, run_cap=99, exclude=[{"d": 8, "lr": 0.01}]), bowl)
    found = [(row["d"], row["lr"]) for row in rows(f"sweep={sweep}&seed=0")]
    assert (len(found), len(set(found)), (8, 0.01) in found) == (11, 11, False)


def test_a_search_counts_what_it_has_yet_to_choose_and_can_be_extended(service, api):
    document = spec(SPACE, **BAYES, run_cap=10)
    assert api.post("/v1/sweeps?dry_run=true", json=document).json()["trials"]["total"] == 20
    url = f"/v1/sweeps/{(sweep := plant(service, document, bowl))}"
    before = rates(service, sweep)
    counts = api.post(f"{url}/extend", json={"run_cap": 12, "seeds": 3}).json()["trials"]
    assert (counts["total"], counts["queued"], rates(service, sweep)) == (36, 16, before)
    assert api.post(f"{url}/extend", json={"parameters": {"d": [2]}}).status_code == 422
    cancelled = api.post(f"{url}/cancel").json()
    assert (cancelled["state"], cancelled["trials"]["total"]) == ("cancelled", 30)
    assert api.post(f"{url}/extend", json={"priority": 1}).json()["state"] == "cancelled"
    assert "lowered" in api.post(f"{url}/extend", json={"run_cap": 2}).json()["detail"]


@pytest.mark.parametrize("method", ["grid", "random", "bayes"])
def test_no_trial_starts_after_the_target_is_reached(service, api, method):
    aim = {"method": method, "metric": {"name": "train.loss", "target": 4.5}, "run_cap": 30}
    space = {"lr": [10.0**power for power in range(-5, 1)], "d": [4, 8, 16, 32, 64]}
    url = f"/v1/sweeps/{plant(service, spec(space, **BAYES | aim), bowl)}"
    sweep, best = api.get(url).json(), api.get(f"{url}/best").json()["configurations"][0]
    assert (sweep["state"], best["mean"], sweep["trials"]["finished"] < 60) == ("finished", 4, True)


def test_a_ranking_on_validation_data_reports_the_test_half(service, api, rows):
    parameters = {"dataset": "digits", "encoder": "linear", "N": 16, "steps": 2, "d": [2, 16]}
    aim = {"name": "knn_accuracy:validation", "goal": "maximize"}
    document = {"parameters": parameters, "analysers": ["probe"], "metric": aim, "seeds": 2}
    ranking = api.get(f"/v1/sweeps/{work_off(service, submit(service, document)).id}/best").json()
    best = ranking["configurations"][0]
    tested = [row["knn_accuracy:test"] for row in rows("d=16")]
    assert (ranking["reported"], best["config"]) == ("knn_accuracy:test", {"d": 16})
    assert best["reported"] == pytest.approx(sum(tested) / 2)


@pytest.mark.parametrize(
    "fields",
    [{"parameters": {"N": "4 * d"}}, {"parameters": {"N": [16, 32, 64]}, "together": ["dim", "N"]}],
)
def test_axes_that_move_together_make_one_series(service, series, fields):
    document = spec({"d": [4, 8, 16], **fields["parameters"]}, together=fields.get("together", []))
    plant(service, document, lambda p, _: {"norm_cv": p["N"] ** -0.5})
    for axis in ("d", "N", "batch_size"):
        (one,) = series(f"metric=norm_cv&by={axis}")
        assert one["fit"]["exponents"][axis.replace("batch_size", "N")]["value"] == pytest.approx(
            -0.5
        )
        assert any("the spec ties" in note for note in one["notes"])
