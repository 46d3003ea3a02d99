"""What the upgrade makes of 0.8.0's home, which 0.7.0 began with values that it got wrong."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from cltheory_core import configure
from cltheory_service.errors import Unavailable
from cltheory_service.mirror import runs
from cltheory_service.scheduling.reuse import find_originals
from cltheory_service.settings import Settings
from cltheory_service.store import outbox
from cltheory_service.stored_state import open_state
from cltheory_workers.storage import Folder
from cltheory_workers.uploads import load_upload
from tests.doubles import submit, work_off

WRONG = {"uniformity_gap", "population_loss"}


@pytest.fixture
def version():
    return "0.8.0"


@pytest.fixture
def withdrawn(api, named):
    def of(name):
        trials = api.get(f"/v1/sweeps/{named(name)}/trials").json()["items"]
        return [p for t in trials for p in api.get(f"/v1/trials/{t['id']}").json()["withdrawn"]]

    return of


def gaps(series):
    (one,) = series("metric=uniformity_gap&by=N&objective=icon&seed=0")
    return {point["N"]: point["mean"] for point in one["points"]}, " ".join(one["notes"])


@pytest.mark.contract
def test_just_the_values_that_the_faulty_version_measured_are_withdrawn(withdrawn, rows, named):
    for name in ("icon", "icon copied"):
        assert {point["metric"] for point in withdrawn(name)} == WRONG
        assert all("0.7.0 measured I-Con" in point["reason"] for point in withdrawn(name))
        for row in rows(f"sweep={named(name)}"):
            assert ("alignment" in row, WRONG & row.keys()) == (True, set())
    metrics = {point["metric"] for point in withdrawn("ica")}
    assert metrics
    assert all(metric.startswith("null_cosine_") for metric in metrics)
    assert {metric.removeprefix("null_") for metric in metrics} <= rows("objective=nce")[0].keys()
    for name in ("icon again", "icon analysed later", "vectors"):  # 0.8.0 measured these.
        assert withdrawn(name) == []


def test_mlflow_is_told_to_replace_the_runs_that_hold_them(service, named):
    due = outbox.due(service.db, after=0, limit=99)
    changed = "icon", "icon copied", "ica", "plug-in"
    assert {one.trial.sweep_id for one in due} == set(map(named, changed))
    for one in due:
        assert (one.trial.mlflow_run_id, one.trial.run_generation) == (None, 2)
        assert WRONG.isdisjoint(point.metric for point in one.points)


@pytest.mark.parametrize("remedy", ["submit", "analyse"])
def test_either_remedy_gives_the_right_value_under_the_default_settings(
    api, service, series, rows, named, withdrawn, remedy
):
    (right,) = rows(f"sweep={named('icon again')}")
    wrong = [p["value"] for p in withdrawn("icon") if p["metric"] == "uniformity_gap" and p["step"]]
    assert right["uniformity_gap"] != pytest.approx(wrong[0], rel=0.1)
    found, notes = gaps(series)
    assert (found, "are withdrawn" in notes) == ({32: right["uniformity_gap"]}, True)

    excess = api.get(f"/v1/scaling?metric=excess_loss&by=N&sweep={named('icon')}").json()
    assert (excess["series"], "are withdrawn" in excess["notes"][0]) == ([], True)

    sweep = service.sweep(named("icon"))
    if remedy == "submit":
        sweep = submit(service, sweep.spec)
    else:
        service.analyse(sweep.id, json.dumps({"analysers": ["alignment"]}).encode())
    work_off(service, sweep)
    mended = rows(f"sweep={sweep.id}")
    assert all(("reused_from" in row) == (remedy == "submit") for row in mended)
    assert mended[0]["uniformity_gap"] == pytest.approx(right["uniformity_gap"], rel=1e-3)
    found, notes = gaps(series)
    assert (found[64], "withdrawn" in notes) == (mended[1]["uniformity_gap"], False)
    assert len(withdrawn("icon")) == 8
    service.analyse(sweep.id, json.dumps({"analysers": ["alignment"]}).encode())
    assert service.sweep(sweep.id).state == "finished"


def test_a_plug_ins_results_under_built_in_names_open_and_pass_for_no_built_in_parts(
    api, series, rows, named
):
    sweep = named("plug-in")
    found = rows(f"sweep={sweep}&objective=spectral_contrastive")
    assert [(row["anchor"], row["anchor:plugin"] > row["tau"]) for row in found] == [
        ("augmented", True)
    ] * 2
    for metric in ("tau", "anchor:plugin"):
        (one,) = series(f"sweep={sweep}&metric={metric}&by=d")
        assert [point["mean"] for point in one["points"]] == [row[metric] for row in found]
    assert api.get(f"/v1/sweeps/{sweep}/claims?claim=same_span").json()["items"] == []
    for path in (f"/v1/sweeps/{sweep}/report", "/v1/results?format=parquet"):
        api.get(path).raise_for_status()
    answer = api.post(f"/v1/sweeps/{sweep}/analyse", json={"analysers": ["gaussianity"]})
    assert (answer.status_code, "lab-parts==1.0" in answer.text) == (422, True)


def test_an_upload_under_a_built_in_name_is_still_what_a_spec_gets(service):
    plan = service.plan(json.dumps({"parameters": {"dataset": "cifar10", "N": 8}}).encode())
    assert all(trial.uses_upload for trial in plan.trials)
    assert any("cifar10 is an upload here" in warning for warning in plan.warnings)


def test_old_notes_have_the_kinds_that_new_ones_get(service, named):
    def kinds(sweep):
        """But for those of an analyser that is newer than the home."""
        return [
            {note.text: note.kind for note in trial.notes if note.analyser != "information"}
            for trial in service.trials(sweep, after=0, limit=9)
        ]

    for name, kind in {"layers": "outside_theory", "images": "withheld"}.items():
        old = service.sweep(named(name))
        new = work_off(service, submit(service, old.spec | {"reuse": False}))
        assert kinds(old) == kinds(new)
        assert any(kind in one.values() for one in kinds(old))


@pytest.mark.parametrize("doubted", [True, False])
def test_convolutions_in_bfloat16_on_a_cpu_are_trained_again_and_give_way(home, request, doubted):
    device = "cpu" if doubted else "cuda"
    document = {"parameters": {"dataset": "noise", "d": 2, "N": 8, "steps": 2, "cnn.width": 2}}
    document["parameters"]["precision"] = "bfloat16"
    with contextlib.closing(sqlite3.connect(home / "cltheory.db")) as db, db:
        which = "json_extract(parameters, '$.encoder') = 'cnn' AND state = 'finished'"
        (trial_id, parameters, digest), *_ = db.execute(
            f"SELECT id, parameters, data_hash FROM trials WHERE {which}"
        )
        parameters = json.loads(parameters) | {"precision": "bfloat16"}
        data = {"noise": load_upload(Folder(home / "storage"), digest, home / "cache")}
        db.execute(
            "UPDATE trials SET parameters = ?, fingerprint = ?, "
            "provenance = json_set(provenance, '$.device', ?) WHERE id = ?",
            [
                json.dumps(parameters),
                configure(parameters, seed=7, datasets=data).fingerprint,
                device,
                trial_id,
            ],
        )
    service, series = map(request.getfixturevalue, ("service", "series"))
    old, query = service.trial(trial_id), "metric=train.loss&by=d&precision=bfloat16"
    assert find_originals(service.db, [old], device) == [None if doubted else trial_id]
    assert ("wrong in bfloat16" in str(series(query)[0]["notes"])) == doubted
    work_off(service, submit(service, document | {"seeds": [7], "analysers": []}))
    (both,) = series(query)
    assert ("wrong in bfloat16" in str(both["notes"]), both["points"][0]["seeds"]) == (False, 1)


def test_an_unfinished_trial_in_doubt_starts_again(home, request):
    with contextlib.closing(sqlite3.connect(home / "cltheory.db")) as db, db:
        changed = "json_set(parameters, '$.encoder', 'cnn', '$.precision', 'bfloat16')"
        (first,), (second,) = db.execute("SELECT id FROM trials WHERE checkpoints != '[]'")
        db.execute(f"UPDATE trials SET parameters = {changed} WHERE id = ?", [first])
    doubted, other = map(request.getfixturevalue("service").trial, (first, second))
    assert (doubted.checkpoints, doubted.step, other.step > 0) == ([], 0, True)


@pytest.mark.parametrize("version", ["0.3.0"])
def test_neither_a_wrong_storage_nor_a_damaged_upload_spoils_the_upgrade(home, tmp_path):
    (tmp_path / "empty").mkdir()
    with (
        pytest.raises(Unavailable, match="none of the files"),
        open_state(Settings(home=home, storage=str(tmp_path / "empty"))),
    ):
        pass
    damaged = shutil.copytree(home, tmp_path / "damaged")
    for file in (damaged / "storage/datasets").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    for place, counted in ((home, True), (damaged, False)):
        with open_state(Settings(home=place)) as state:
            assert [bool(upload.class_sizes) for upload in state.datasets.listed()] == [counted]


@pytest.mark.parametrize("version", ["0.1.0"])
def test_analysing_an_old_trial_again_repeats_no_note(service, named):
    service.analyse(named("images"), b"")
    sweep = work_off(service, service.sweep(named("images")))
    for trial in service.trials(sweep, after=0, limit=9):
        assert len({note.text for note in trial.notes}) == len(trial.notes)
    assert service.progress(sweep.id).analyses["finished"] == 1


def test_the_note_leaves_mlflows_tags_once_the_values_are_measured_again(service, named):
    service.analyse(named("icon"), json.dumps({"analysers": ["alignment"]}).encode())
    sweep = work_off(service, service.sweep(named("icon")))
    trial, _ = service.trials(sweep, after=0, limit=9)
    assert {tag.key: tag.value for tag in runs._tags(trial)}["cltheory.notes"] == ""
