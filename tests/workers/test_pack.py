import hashlib
import json

import pytest
import safetensors.torch
import torch

from cltheory_core import configure, train
from cltheory_workers.pack import run_pack
from cltheory_workers.storage import open_storage
from tests.doubles import next_job, spec, submit


@pytest.fixture
def job(service):
    return next_job(service, submit(service, spec({"temperature": [0.5, 1e-45]}, seeds=2)))


def last_words(job, *gpu_ids):
    return {update.id: update for report in run_pack(job, gpu_ids) for update in report.updates}


def test_stored_weights_are_those_of_the_same_trial_trained_directly(job):
    healthy, sick = last_words(job).values()
    assert (healthy.state, sick.state) == ("finished", "diverged")
    assert [artifact.name for artifact in sick.artifacts] == ["trial.json"]
    files = {a.name: open_storage(job.storage).content(a.key) for a in healthy.artifacts}
    assert [a.sha256 for a in healthy.artifacts] == [
        hashlib.sha256(f).hexdigest() for f in files.values()
    ]
    record = json.loads(files["trial.json"])
    (direct,) = train([configure(record["parameters"], seed=record["seed"])], analysers={})
    weights = safetensors.torch.load(files["weights.safetensors"])
    torch.testing.assert_close(
        weights["network.backbone.1.weight"], direct.network.backbone[1].weight
    )


def test_each_measurement_is_reported_once_however_often_the_pack_reports(job, monkeypatch):
    monkeypatch.setattr("cltheory_workers.pack_run._SECONDS_BETWEEN_REPORTS", 0)
    updates = [u for report in run_pack(job) for u in report.updates if u.id == job.trials[0].id]
    losses = [m.step for u in updates for m in u.measurements if m.metric == "train.loss"]
    assert losses == [1, 2, 3, 4]
    assert [update.state for update in updates] == ["running"] * (len(updates) - 1) + ["finished"]


def test_a_worker_with_other_numerics_fails_the_trials(job, monkeypatch):
    monkeypatch.setattr("cltheory_core.config.NUMERICS_VERSION", -1)
    for update in last_words(job).values():
        assert update.state == "failed"
        assert "Traceback" in update.error
        assert "numerics version" in update.error


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_gpu_that_torch_cannot_use_is_on_the_record(job):
    update = last_words(job, "0")[job.trials[0].id]
    assert (update.provenance["device"], update.provenance["gpu_ids"]) == ("cpu", ["0"])
    assert "ran on the CPU" in update.notes[0].text
