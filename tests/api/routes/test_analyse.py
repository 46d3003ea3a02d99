"""Analysers at chosen steps, and afterwards on stored weights."""

import json

import pytest

from cltheory_service.records import Lease
from cltheory_service.results.listing import map_of
from cltheory_service.results.select import Selection
from cltheory_service.scaling.importance import search_of
from cltheory_service.scaling.ranking import rank
from cltheory_service.scheduling.driver import jobs
from cltheory_service.store import control, lifecycle, sweeps
from cltheory_workers.pack import run_pack
from tests.doubles import QUICK, next_job, spec, submit, work_off

SHELL, ALIGNED = QUICK[0], QUICK[1]


@pytest.fixture
def analyse(api, service):
    def request(sweep, *analysers, **fields):
        body = {"analysers": list(analysers), **fields}
        api.post(f"/v1/sweeps/{sweep}/analyse", json=body).raise_for_status()
        work_off(service, sweeps.get(service.db, sweep))
        return api.get(f"/v1/sweeps/{sweep}").json()

    return request


def measured(row):
    return {name: value for name, value in row.items() if isinstance(value, float)}


def test_a_spec_chooses_steps_for_all_analysers_or_for_one(api, ran, rows, series):
    plain = ran()
    ran(analyse_at=[2], analysers=[SHELL, {"alignment": {"samples": 512, "steps": [1, 3]}}])
    watched = [rows(f"step={step}")[-1] for step in (1, 2)]
    assert [("alignment" in row, "norm_cv" in row) for row in watched] == [
        (True, False),
        (False, True),
    ]
    (pooled,) = series("metric=norm_cv&by=d")
    assert pooled["points"] == series(f"metric=norm_cv&by=d&sweep={plain}")[0]["points"]
    late = api.post("/v1/sweeps?dry_run=true", json=spec(analyse_at=[99])).json()
    assert "none trains so long" in late["warnings"][0]


def test_stored_weights_give_what_the_analysers_would_have_given_at_first(api, ran, rows, analyse):
    whole, bare = ran({"d": [4, 8]}), ran({"d": [4, 8]}, analysers=[SHELL])
    ended = analyse(bare, *QUICK)
    assert (ended["state"], ended["analyses"]["finished"]) == ("finished", 6)
    for later, at_first in zip(rows(f"sweep={bare}"), rows(f"sweep={whole}"), strict=True):
        assert measured(later) == measured(at_first)
    trial = api.get(f"/v1/trials/{bare}-0").json()
    assert [set(one["analysers"]) for one in trial["analyses"]] == [{"alignment", "finite_batch"}]
    assert "analysis-1.json" in [artifact["name"] for artifact in trial["artifacts"]]


def test_results_stay_while_it_runs_and_a_second_request_waits_its_turn(api, ran, rows):
    sweep = ran(analysers=[SHELL])
    before = rows()
    reopened = api.post(f"/v1/sweeps/{sweep}/analyse").json()
    assert (reopened["state"], reopened["progress"], reopened["trials"]["finished"]) == (
        "queued",
        0,
        3,
    )
    assert (rows(), api.post(f"/v1/sweeps/{sweep}/analyse").status_code) == (before, 409)


def test_what_is_there_already_is_not_redone_and_keeps_its_options(ran, analyse):
    assert analyse(ran(), "gaussianity")["analyses"]["total"] == 0


def test_other_options_replace_values_only_when_asked_and_the_old_ones_stay_on_record(
    api, ran, rows, analyse
):
    sweep, more = ran(analyse_at=[2]), {"gaussianity": {"samples": 1024}}
    before = rows()[0]
    refusal = api.post(f"/v1/sweeps/{sweep}/analyse", json={"analysers": [more]}).json()
    assert (refusal["status"], "gaussianity.samples = 512" in refusal["detail"]) == (409, True)
    analyse(sweep, more, replace=True)
    after, midway = rows()[0], rows("step=2")[0]
    assert (after["normality_samples"], after["gaussianity.samples"]) == (1024, 1024)
    assert after["alignment"] == before["alignment"]
    assert ("norm_cv" in midway, "alignment" in midway) == (False, True)
    record = json.loads(api.get(f"/v1/trials/{sweep}-0/artifacts/trial.json").content)
    assert before["norm_cv"] in [m["value"] for m in record["measurements"]]


def test_seeds_that_were_measured_with_other_options_are_never_pooled(api, service, ran, analyse):
    analyse(sweep := ran(seeds=2), {"alignment": {"samples": 64}}, replace=True)
    api.post(f"/v1/sweeps/{sweep}/extend", json={"seeds": 5}).raise_for_status()
    work_off(service, stored := service.sweep(sweep))

    def best(metric):
        found = api.get(f"/v1/sweeps/{sweep}/best?metric={metric}&goal=maximize").json()
        return {one["seeds"]: one["config"] for one in found["configurations"]}

    assert best("alignment") == {2: {"alignment.samples": 64}, 3: {"alignment.samples": 512}}
    assert best("norm_cv") == {5: {}}
    outcomes = list(service.results(Selection([sweep])))
    ranking = rank(stored, outcomes, "alignment", "minimize")
    means = [one.mean for one in ranking.configurations]
    assert map_of(outcomes, "alignment", ["d"])[(4,)].means == means
    assert [one.mean for one in search_of(stored, outcomes, ranking).tried] == means


def test_a_seed_that_was_not_analysed_again_still_counts_against_its_configuration(
    api, service, analyse
):
    sweep = submit(service, spec())
    service.cancel(sweep.id, f"{sweep.id}-0")
    analyse(work_off(service, sweep).id, {"alignment": {"samples": 64}}, replace=True)
    found = api.get(f"/v1/sweeps/{sweep.id}/best?metric=alignment&goal=maximize").json()
    assert found["configurations"] == []
    assert "1 of 1 configurations are left out: a seed's state is cancelled" in found["notes"]


def test_validation_can_be_added_to_a_trial_that_was_watched_in_training(ran, rows, analyse):
    sweep = ran(analyse_at=[2])
    before = rows()[0]
    analyse(sweep, {"gaussianity": {"validation": True}})
    assert measured(rows()[0]).items() > measured(before).items()
    assert "norm_cv" in rows("step=2")[0]


def test_a_trial_is_analysed_on_its_own_data_though_the_name_has_moved_on(
    api, service, rows, analyse, npz, images
):
    api.put("/v1/datasets/tints", content=npz(**images).read_bytes())
    document = {"parameters": {"dataset": "tints", "N": 8, "steps": 2}, "analysers": []}
    sweep = work_off(service, submit(service, document))
    unlabelled = npz(x_train=images["x_train"][:50])
    api.put("/v1/datasets/tints", content=unlabelled.read_bytes()).raise_for_status()
    analyse(sweep.id, "probe")
    assert rows()[0]["knn_accuracy"] > 0.9


def test_damaged_weights_fail_their_own_analysis_only(api, service, ran, rows, analyse):
    sweep = ran(analysers=[])
    service.state.storage.save(f"trials/{sweep}-0/1/weights.safetensors", b"torn")
    counts = analyse(sweep, ALIGNED)["analyses"]
    assert (counts["failed"], counts["finished"]) == (1, 2)
    assert [(row["state"], "alignment" in row) for row in rows()][:2] == [
        ("finished", False),
        ("finished", True),
    ]
    assert "has changed since" in api.get(f"/v1/trials/{sweep}-0").json()["analyses"][0]["error"]
    assert "has changed since" in api.get(f"/sweeps/{sweep}").text


def test_a_cancelled_analysis_leaves_the_sweep_finished_and_its_late_news_unheard(
    api, service, ran, rows
):
    sweep = ran(analysers=[])
    api.post(f"/v1/sweeps/{sweep}/analyse", json={"analysers": [ALIGNED]})
    job = next_job(service, sweeps.get(service.db, sweep))
    ended = api.post(f"/v1/sweeps/{sweep}/cancel").json()
    assert (ended["state"], ended["analyses"]["cancelled"]) == ("finished", 3)
    for report in run_pack(job):
        jobs.record(service.db, Lease(sweep_id=sweep, epoch=1), job, report.updates)
    assert "alignment" not in rows()[0]


def test_an_interrupted_analysis_starts_over_and_a_cancelled_sweep_stays_cancelled(
    api, service, rows
):
    sweep = submit(service, spec({"d": [4, 8]}, analysers=[]))
    job = next_job(service, sweep)
    for report in run_pack(job):
        jobs.record(service.db, Lease(sweep_id=sweep.id, epoch=0), job, report.updates)
    control.cancel(service.db, sweep.id)
    api.post(f"/v1/sweeps/{sweep.id}/analyse", json={"analysers": [ALIGNED]})
    jobs.start(service.db, lifecycle.take_over(service.db, sweep.id), next_job(service, sweep))
    lifecycle.take_over(service.db, sweep.id)
    work_off(service, sweep)
    assert sweeps.get(service.db, sweep.id).state == "cancelled"
    assert ["alignment" in row for row in rows()] == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ({"analysers": ["eta"]}, "did you mean eta2?"),
        ({"analyzers": []}, "did you mean analysers?"),
        ({"analysers": ["probe"]}, "needs labelled data"),
        ({"analysers": [{"eta2": {"steps": [1]}}]}, "only the last step's weights"),
    ],
)
def test_a_bad_request_gets_advice(api, ran, body, advice):
    problem = api.post(f"/v1/sweeps/{ran(analysers=[])}/analyse", json=body).json()
    assert (problem["status"], advice in problem["detail"]) == (422, True)
