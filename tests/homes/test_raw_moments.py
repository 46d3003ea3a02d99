"""What the upgrade makes of 0.14.0's layer analysers, which measured raw second moments."""

import pytest

from cltheory_core import configure
from cltheory_service.store import trials
from tests.doubles import submit, work_off

METRIC = "relation_excess"


@pytest.fixture
def version():
    return "small/0.14.0"


@pytest.mark.contract
def test_an_extended_sweep_keeps_raw_moments_and_is_not_pooled_with_a_new_one(
    api, service, named, rows, series
):
    sweep = service.sweep(named("layers"))
    api.post(f"/v1/sweeps/{sweep.id}/extend", json={"seeds": [9]}).raise_for_status()
    work_off(service, sweep)
    stored, added = trials.of_sweep(service.db, sweep.id)
    assert stored.parameters == added.parameters == configure(stored.parameters).parameters
    assert stored.analysers == added.analysers
    assert stored.analysers["layer_exponents"]["normalise"] is False
    (again,) = rows(f"sweep={work_off(service, submit(service, sweep.spec)).id}")
    assert again["layer_relations.normalise"] is True
    assert again[METRIC] != pytest.approx(rows(f"sweep={sweep.id}")[0][METRIC], abs=0.01)
    assert len(series(f"metric={METRIC}&by=d&objective=icon")) == 2


def test_its_bundle_is_mended_in_the_same_way(api, service, named, home):
    (stored,) = trials.of_sweep(service.db, named("layers"))
    sent = api.post("/v1/imports", content=home.with_name("bundle.zip").read_bytes())
    (imported,) = trials.of_sweep(service.db, sent.raise_for_status().json()["id"])
    assert (imported.parameters, imported.analysers) == (stored.parameters, stored.analysers)


def test_exact_span_runs_again_for_the_metric_that_it_lacked(service, named):
    (stored,) = trials.of_sweep(service.db, named("span"))
    assert stored.incomplete == ["exact_span"]
