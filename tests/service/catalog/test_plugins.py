"""What the service does as a plug-in comes, changes and goes."""

import contextlib
import re

import pytest

from cltheory_core.part import BUILT_IN
from cltheory_service.catalog.plugin_history import recall_plugins
from cltheory_service.store import sweeps
from tests.doubles import QUICK, spec, submit, work_off
from tests.plugins import EVERY_KIND, PARTS, USING_ALL

LENGTH = {"analysers": [{"length": {"samples": 64}}], "seeds": 1}


@pytest.fixture
def install(site, service):
    def install(version="1.0", source=EVERY_KIND, **parts):
        site.install("lab-parts", source, version, **parts or PARTS)
        recall_plugins(service.state.home.root)

    return install


def trials(api, sweep):
    return api.get(f"/v1/sweeps/{sweep}/trials").raise_for_status().json()["items"]


def test_the_catalog_shows_each_part_with_its_package_and_each_fault(api, install):
    install(**PARTS, lost="Nowhere", thin_shell="Mask")
    catalog = api.get("/v1/catalog").raise_for_status().json()
    sections = ("objectives", "encoders", "datasets", "augmentations", "analysers")
    packages = {part["name"]: part["package"] for name in sections for part in catalog[name]}
    assert {name: p.partition("+src.")[0] for name, p in packages.items() if p} == dict.fromkeys(
        PARTS, "lab-parts==1.0"
    )
    assert {"mean_length", "train.distance"} <= {metric["name"] for metric in catalog["metrics"]}
    faults = {fault["name"]: fault["package"] for fault in catalog["plugin_faults"]}
    assert faults == {"lost": "lab-parts==1.0", "thin_shell": "lab-parts==1.0"}


def test_a_spec_that_could_mean_a_plug_in_or_a_built_in_part_is_refused(api, install, ran, rows):
    install(filters="Length", masking="Mask", thin_shell="Signs")
    for name, document in {
        "filters": spec(analysers=["filters"]),
        "masking": spec({"augmentation": "masking"}),
    }.items():
        answer = api.post("/v1/sweeps", json=document)
        assert answer.status_code == 422
        assert re.search(f"{name} of lab-parts==1.0 .* own \\w+ {name} .*rename", answer.text)
    assert "Thin shell" in api.get(f"/v1/sweeps/{ran()}/report").text


@contextlib.contextmanager
def before_cltheory_had(name, install, site, **plug_in):
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(BUILT_IN, name)
        install(**plug_in)
        yield
    site.uninstall("lab-parts")


def test_no_claim_takes_a_stored_plug_in_for_the_objective_whose_name_it_had(
    api, install, ran, site
):
    def verdicts(name):
        sweep = ran({"objective": name}, analysers=[{"exact_span": {"samples": 256}}], seeds=1)
        url = f"/v1/sweeps/{sweep}/claims?claim=same_span"
        return lambda: {one["verdict"] for one in api.get(url).raise_for_status().json()["items"]}

    name = "spectral_contrastive"
    with before_cltheory_had(name, install, site, pull="Pull", spectral_contrastive="Pull"):
        other, namesake = verdicts("pull"), verdicts(name)
    assert (other(), namesake()) == ({"not_applicable"}, set())


def test_nor_for_the_data_set(api, install, ran, site):
    labelled = EVERY_KIND.replace(
        "return Samples((coins - 0.5).sign())",
        "return Samples(coins, (coins[:, 0] > 0.5).long())\n"
        "    info = property(lambda self: DataInfo((self.dim,), 2))",
    )
    with before_cltheory_had(
        "fractal_noise", install, site, source=labelled, fractal_noise="Signs"
    ):
        sweep = ran({"dataset": "fractal_noise"}, analysers=[{"probe": {"samples": 64}}], seeds=1)
    assert "noise_transfers" not in api.get(f"/v1/sweeps/{sweep}/claims").raise_for_status().text


def test_a_broken_plug_in_fails_only_the_specs_that_name_it(api, install, ran, rows):
    install(source="1 / 0")
    for parameters in ({"objective": "pull"}, {"objective": "pull", "pull.stiffness": 2}):
        answer = api.post("/v1/sweeps", json=spec(parameters))
        assert answer.status_code == 422
        assert "lab-parts==1.0 cannot be used" in answer.text
    assert [row["state"] for row in rows(f"sweep={ran(seeds=1)}")] == ["finished"]


@pytest.mark.parametrize("trains", [True, False], ids=["objective", "analyser"])
def test_another_version_is_neither_copied_nor_pooled(api, install, ran, rows, series, trains):
    parameters = {"objective": "pull" if trains else "infonce"}
    install()
    first, same = ran(parameters, **LENGTH), ran(parameters, **LENGTH)
    install("1.1", EVERY_KIND.replace("float(z.norm", "2 * float(z.norm"))
    later = ran(parameters, **LENGTH)
    (one,), (copy,), (new,) = (rows(f"sweep={sweep}") for sweep in (first, same, later))
    assert (copy["reused_from"], copy["mean_length"]) == (one["trial_id"], one["mean_length"])
    assert ("reused_from" in new) != trains
    assert new["mean_length"] == pytest.approx(2 * one["mean_length"])
    found = [one["fixed"]["length.package"] for one in series("metric=mean_length&by=d")]
    assert [one[:-17] for one in found] == ["lab-parts==1.0", "lab-parts==1.1"]
    origin = api.get(f"/v1/trials/{one['trial_id']}").json()["provenance"]
    assert origin["versions"]["lab-parts"].startswith("1.0+src.")


@pytest.mark.parametrize("parameters", [{"objective": "pull"}, {}], ids=["objective", "analyser"])
def test_a_worker_with_another_version_fails_the_trial_and_says_why(
    api, service, install, parameters
):
    install()
    sweep = submit(service, spec(parameters, **LENGTH))
    install("1.1")
    (trial,) = trials(api, work_off(service, sweep).id)
    assert trial["state"] == "failed"
    error = api.get(f"/v1/trials/{trial['id']}").json()["error"]
    assert re.search(r"this machine has lab-parts==1.1\S+ and not lab-parts==1.0", error)


def test_a_new_version_of_an_analyser_replaces_values_only_if_asked(
    api, service, install, ran, rows
):
    install()
    sweep = ran(**LENGTH)
    (before,) = rows()
    install("1.1", EVERY_KIND.replace("float(z.norm", "2 * float(z.norm"))
    url, request = f"/v1/sweeps/{sweep}/analyse", {"analysers": ["length"]}
    answer = api.post(url, json=request)
    assert (answer.status_code, "lab-parts==1.0" in answer.text) == (409, True)
    api.post(url, json=request | {"replace": True}).raise_for_status()
    work_off(service, sweeps.get(service.db, sweep))
    (after,) = rows()
    assert after["length.package"].startswith("lab-parts==1.1+src.")
    assert after["mean_length"] == pytest.approx(2 * before["mean_length"])


def test_results_outlive_their_plug_in(api, service, site, install, ran):
    install()
    aim = {"name": "mean_length", "goal": "maximize"}
    sweep = ran(USING_ALL | {"pull.stiffness": [1, 2, 4]}, metric=aim, **LENGTH)
    questions = [
        "results?objective=pull&pull.stiffness=2&length.samples=64",
        "results?format=csv",
        "scaling?metric=mean_length&by=pull.stiffness",
        "scaling?metric=train.distance&by=d&dataset=signs",
        f"sweeps/{sweep}/claims",
        f"trials/{sweep}-0/metrics?metric=mean_length",
    ]

    def answers():
        return [api.get(f"/v1/{question}").raise_for_status().text for question in questions]

    before = answers()
    site.uninstall("lab-parts")
    recall_plugins(service.state.home.root)
    assert answers() == before
    report = api.get(api.get(f"/v1/sweeps/{sweep}").json()["links"]["report"])
    assert "Mean |z|." in report.raise_for_status().text
    assert "mean_length" not in api.get("/v1/catalog").text
    again = api.post(f"/v1/sweeps/{sweep}/analyse", json={"analysers": ["gaussianity"]})
    assert (again.status_code, ", which is not installed" in again.text) == (422, True)


def test_a_damaged_record_of_plug_ins_stops_nothing(api, service, install, caplog):
    (record := service.state.home.root / "plugins.json").write_text("{")
    install()
    assert "plugins.json cannot be read" in caplog.text
    assert record.read_text() == "{"
    assert "mean_length" in api.get("/v1/catalog").text


def test_an_edited_plug_in_is_refused_until_a_restart_and_then_never_pooled(
    api, install, ran, rows, series, site
):
    pinned = {"objective": "pull", "pull.package": "lab-parts==1.0"}
    edited = EVERY_KIND.replace("distance + ", "2 * distance + ")
    install()
    ran(pinned, **LENGTH)
    site.edit("lab-parts", edited)
    answer = api.post("/v1/sweeps", json=spec(pinned, **LENGTH))
    assert (answer.status_code, "has changed since it was loaded" in answer.text) == (422, True)
    install(source=edited)
    ran(pinned, **LENGTH)
    first, second = rows()
    assert ("reused_from" in second, first["train.loss"] == second["train.loss"]) == (False, False)
    assert len(series("metric=train.loss&by=d")) == 2


def test_a_plug_in_that_says_it_is_contrastive_gets_those_claims(api, install, ran, service, site):
    def verdicts(sweep):
        found = api.get(f"/v1/sweeps/{sweep}/claims").json()["items"]
        return {one["id"] for one in found if one["checks"]}

    install()
    assert verdicts(ran({"objective": "pull"}, analysers=QUICK[:2])) == {"alignment_bound"}
    install(source=EVERY_KIND.replace("    curves =", "    contrastive = True\n    curves ="))
    sweep = ran({"objective": "pull"}, analysers=QUICK[:2])
    assert verdicts(sweep) >= {"uniformity", "thin_shell", "alignment_plateau"}
    site.uninstall("lab-parts")
    recall_plugins(service.state.home.root)
    assert "uniformity" in verdicts(sweep)
