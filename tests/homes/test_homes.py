"""Homes that released versions stored. Every later version must open them, whole."""

import hashlib
from pathlib import Path

import pytest

from cltheory_core import NUMERICS_VERSION, configure, train
from cltheory_core.configuration.analysers import analysers_named, metric_named
from cltheory_core.training_options import Training
from cltheory_service.results.select import Selection
from cltheory_service.spec.expansion import configuration_of
from cltheory_service.store import database, trials
from tests.doubles import work_off
from tests.homes.shared_ray import running_ray, served_on
from tests.stack.service import Command, eventually

FORMATS = {
    "0.1.0": 1,
    "0.2.0": 2,
    "0.3.0": 3,
    "0.5.0": 4,
    "0.8.0": 4,
    "0.9.0": 5,
    "0.10.0": 6,
    "0.11.0": 7,
    "0.12.0": 8,
    "0.13.0": 9,
    "0.15.0": 10,
}
*_, NEWEST = FORMATS


def assert_holds(now, then, where):
    """A later version may add fields, and may not change or drop one."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif where.startswith("/v1/scaling") and where.endswith((".notes", ".theory.statement")):
        pass  # Wording that is worked out afresh, and not stored.
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then), where


def test_every_format_has_a_stored_home():
    assert {path.name for path in Path(__file__).parent.glob("*.xz")} == {
        f"{version}.tar.xz" for version in FORMATS
    }
    migrations = Path(database.__file__).with_name("migrations").glob("versions/0*.py")
    assert {int(path.name[:4]) for path in migrations} == set(FORMATS.values())


def less_what_is_withdrawn(then, api):
    """Only what is said in so many words may differ: a withdrawn value, and a renamed metric."""
    rows = {row["trial_id"]: row for row in then["/v1/results"]["items"]}
    for trial_id, row in rows.items():
        url = f"/v1/trials/{trial_id}"
        points, now = then[f"{url}/metrics"]["items"], api.get(url).json()
        for point in (renamed := [point for point in points if point["metric"] == "anchor"]):
            point["metric"] = "anchor:plugin"
            for key in {"anchor", "control.anchor"} & row.keys():
                row[f"{key}:plugin"] = row.pop(key)
        if "training.anchor" in row:
            row["anchor"] = row.pop("training.anchor")
        for point in now["withdrawn"]:
            points.remove({key: value for key, value in point.items() if key != "reason"})
            row.pop(("" if point["step"] else "control.") + point["metric"])
        if now["withdrawn"]:
            then[url]["notes"].append(now["notes"][-1])
            warnings = then[f"/v1/sweeps/{now['sweep_id']}"]["warnings"]
            told = api.get(f"/v1/sweeps/{now['sweep_id']}").json()["warnings"][-1]
            assert f"cltheory analyse {now['sweep_id']}" in told
            warnings += [told] * (told not in warnings)
        if now["withdrawn"] or renamed:  # It waits for a new run in MLflow.
            then[url]["mlflow_run_id"] = None
            then[f"/v1/sweeps/{now['sweep_id']}"]["mlflow_pending"] += 1
    for sweep in (
        one for one in then.values() if isinstance(one, dict) and "mlflow_pending" in one
    ):
        if sweep["ended_at"] and "samples_seen" not in next(iter(rows.values())):
            sweep["mlflow_pending"] = sweep["mlflow_pending"] or 1  # Its report there is outdated.
    return then


def assert_reads_as_it_did(answers, api):
    for path, then in less_what_is_withdrawn(answers, api).items():
        response = api.get(path).raise_for_status()
        if "/artifacts/" in path:
            assert hashlib.sha256(response.content).hexdigest() == then, path
        else:
            assert_holds(response.json(), then, path)


@pytest.mark.contract
def test_everything_reads_as_it_did(answers, api):
    assert_reads_as_it_did(answers, api)


def built_in_trials(service):
    """Each with its configuration today. A plug-in's cannot be made without the plug-in."""
    datasets = service.state.datasets.for_specs()
    for sweep in service.sweeps(before=None, limit=99):
        ours = sweep.name != "plug-in" and not sweep.imported
        for trial in trials.of_sweep(service.db, sweep.id) if ours else ():
            yield trial, configure(trial.parameters, seed=trial.seed, datasets=datasets)


def test_each_record_is_as_whole_as_one_of_today(service):
    for data in service.state.datasets.for_specs().values():
        assert (data.load().info, data.load().class_sizes) == (data.info, data.class_sizes)
    found = list(built_in_trials(service))
    assert found
    for trial, config in found:
        assert trial.parameters == config.parameters
        analysers = analysers_named(trial.analysers)
        assert trial.analysers == {one.name: one.model_dump(mode="json") for one in analysers}


def test_stored_trials_keep_their_fingerprints_and_numbers_or_are_parted_from_todays(
    service, version
):
    """After the numerics version rises, the newest home must be of the new one."""
    outcomes = {outcome.trial.id: outcome for outcome in service.results(Selection())}
    repeated = 0
    for trial, config in built_in_trials(service):
        same = trial.numerics_version == NUMERICS_VERSION
        assert (config.fingerprint == trial.fingerprint) == same
        assert (configuration_of(config) == trial.configuration) == same
        if same and trial.state == "finished" and not trial.reused_from:
            stored = outcomes[trial.id].values
            metrics = ["train.loss", *({"norm_cv", "alignment"} & stored.keys())]
            owners = {metric_named(metric)[1] for metric in metrics} & trial.analysers.keys()
            (again,) = train([config], analysers={name: trial.analysers[name] for name in owners})
            for metric in metrics:
                assert again.metrics[metric] == pytest.approx(stored[metric], rel=1e-3), metric
            repeated += 1
    assert repeated or version != NEWEST, "store a home with these numerics: see CONTRIBUTING.md"


def assert_the_search_goes_on(served, sweep):
    """Its interrupted trials go on from their old checkpoints, and it chooses another."""
    before = served.trials(sweep)
    for trial in (trial for trial in before if not trial["step"]):
        served.request("POST", f"/v1/trials/{trial['id']}/cancel")
    served.post(sweep, "resume")
    eventually(lambda: any(trial["step"] for trial in served.trials(sweep)[len(before) :]))
    served.post(sweep, "cancel")
    interrupted = [
        (a, b) for a, b in zip(before, served.trials(sweep), strict=False) if a["checkpoint_step"]
    ]
    assert interrupted
    for then, now in interrupted:
        assert now["state"] in ("finished", "stopped")
        assert now["provenance"]["resumed_from"][-1]["step"] == then["checkpoint_step"]


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    with running_ray(tmp_path_factory.mktemp("ray")) as ray:
        yield ray


@pytest.fixture
def served(home, version, request):
    """The command itself opens the newest home. The others share one Ray."""
    if version == NEWEST:
        with Command(home, "serve") as command:
            yield command.connect()
    else:
        with served_on(request.getfixturevalue("ray"), home) as service:
            yield service


@pytest.mark.stack
@pytest.mark.slow
@pytest.mark.parametrize("version", [*{n: name for name, n in FORMATS.items()}.values()][::-1])
def test_mlflow_still_has_every_run_and_waiting_sweeps_go_on(served):
    """The newest home of each format."""
    defaults = {name: str(value) for name, value in Training()}
    defaults |= {"gaussian_channel.scales": "1", "linear.bias": "False", "icon.min_dist": "0.1"}
    for sweep in served.get("/v1/sweeps")["items"]:
        if sweep["state"] == "paused":
            assert_the_search_goes_on(served, sweep["id"])
        if sweep["name"] != "table":  # An imported sweep is not copied to MLflow.
            served.assert_mlflow_agrees(sweep["id"], **defaults)
    left = served.get(f"/v1/results?state=queued&state=failed&numerics_version={NUMERICS_VERSION}")
    assert left["items"] == []


def test_an_old_sweep_has_a_report_and_its_weights_gain_todays_analyses(api, service, named):
    sweep = named("vectors")
    url, results = f"/v1/sweeps/{sweep}", f"/v1/results?sweep={sweep}"
    before = api.get(results).json()
    assert "Thin shell" in api.get(f"{url}/report").text
    api.post(f"{url}/analyse", json={"analysers": ["gaussianity"]}).raise_for_status()
    work_off(service, service.sweep(sweep))
    after = api.get(results).json()
    assert_holds(after, before, results)
    assert all("control.worst_direction_ks" in row for row in after["items"])


def test_trials_from_before_an_option_share_a_series_with_those_at_its_default(api, service, named):
    sweep = named("vectors")
    more = {"parameters": {"d": [6], "precision": ["bfloat16"]}}
    api.post(f"/v1/sweeps/{sweep}/extend", json=more).raise_for_status()
    work_off(service, service.sweep(sweep))
    found = api.get(f"/v1/scaling?sweep={sweep}&metric=train.loss&by=d").json()["series"]
    points = {s["fixed"]["precision"]: [p["d"] for p in s["points"]] for s in found}
    assert (len(found), points) == (2, {"float32": [4, 6, 8], "bfloat16": [4, 6, 8]})
