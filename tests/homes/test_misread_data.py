"""Data sets that an earlier version misread, each with a sweep of its name."""

import pytest

from tests.doubles import submit, work_off

WARNINGS = {
    "repeated": "repeated leaks: 40 of its 40 held-out samples are copies",
    "transfer": "repeated leaks",
    "replaced": "replaced leaks: 40 of its 40",
    "marked": "has a class '-1'",
    "apart": "66 of the 66 held-out samples of apart are of classes that training lacks",
}


@pytest.fixture
def version():
    return "small/0.10.0"


@pytest.fixture
def notes(series):
    return lambda sweep: " ".join(series(f"sweep={sweep}&metric=knn_accuracy&by=d")[0]["notes"])


@pytest.mark.contract
def test_they_keep_their_content_and_every_result_on_them_says_what_is_wrong(
    api, service, named, notes
):
    for name, words in WARNINGS.items():
        assert words in notes(named(name))
        assert words in api.get(f"/v1/sweeps/{named(name)}").json()["warnings"][-1]
    assert "upload it again" not in notes(named("sound"))
    listed = api.get("/v1/datasets").json()["items"]
    assert {one["name"] for one in listed if one["warnings"]} == {"repeated", "marked", "apart"}
    for one in listed:
        assert service.state.datasets.by_hash(one["data_hash"]).info.digest == one["data_hash"]


def test_new_trials_on_them_say_so_too(api, service, named, notes):
    for name in ("repeated", "transfer"):
        sweep = submit(service, service.sweep(named(name)).spec | {"seeds": [5]})
        assert WARNINGS[name] in sweep.warnings[0]
        assert WARNINGS[name] in notes(work_off(service, sweep).id)
    later = {"analysers": [{"linear_probe": {"dataset": "repeated"}}]}
    api.post(f"/v1/sweeps/{named('sound')}/analyse", json=later).raise_for_status()
    assert WARNINGS["repeated"] in notes(named("sound"))
    extended = api.post(f"/v1/sweeps/{named('replaced')}/extend", json={"seeds": 2}).json()
    assert WARNINGS["replaced"] in extended["warnings"][0]


def test_trials_that_magnified_rounding_are_trained_again_and_give_way(
    service, named, rows, series
):
    def found():
        (one,) = series("metric=train.loss&by=d&dataset=rounded")
        return [point["mean"] for point in one["points"]], "rounding error" in str(one["notes"])

    before, doubted = found()
    for name in ("sound", "rounded"):
        again = rows(
            f"sweep={work_off(service, submit(service, service.sweep(named(name)).spec)).id}"
        )
        assert ["reused_from" in row for row in again] == [name == "sound"] * 2
    assert found() == ([row["train.loss"] for row in again], False)
    assert (doubted, before == found()[0]) == (True, False)
