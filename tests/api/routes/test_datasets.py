import json
import re
import shutil
import subprocess
import sys
import threading

import pytest
from PIL import Image

from cltheory_api import ApiError, Client
from cltheory_api.cli.run import upload_assigned
from cltheory_core import configure
from cltheory_core.part import BUILT_IN
from cltheory_service.datasets import folders
from cltheory_service.store import sweeps
from tests.doubles import submit, work_off

SPEC = {"parameters": {"dataset": "tints", "d": 4, "N": 8, "steps": 2}, "seeds": 1}
TABLE = "id;kind;x;y\n" + "".join(f"{n};{'ab'[n % 2]};{n % 7},5;{n * n}\n" for n in range(40))


@pytest.mark.contract
def test_an_upload_is_listed_and_trains_with_the_analysers_that_suit(api, service, npz, images):
    response = api.put("/v1/datasets/tints", content=npz(**images).read_bytes())
    upload = response.json()
    assert (response.status_code, upload["shape"], upload["classes"]) == (201, [3, 8, 8], 3)
    assert api.get("/v1/datasets").json()["items"] == [upload]
    work_off(service, submit(service, SPEC))
    (row,) = api.get("/v1/results?augmentation=crop+flip+colour_jitter+grey").json()["items"]
    assert (row["encoder"], row["data_hash"]) == ("cnn", upload["data_hash"])
    assert row["knn_accuracy"] > 0.9


def test_new_content_under_a_name_leaves_earlier_sweeps_their_data(api, service, npz, images):
    api.put("/v1/datasets/tints", content=npz(**images).read_bytes())
    earlier = submit(service, SPEC)
    mislabelled = npz(**images | {"y_test": (images["y_test"] + 1) % 3})
    assert api.put("/v1/datasets/tints", content=mislabelled.read_bytes()).status_code == 200
    for sweep in (earlier, submit(service, SPEC)):
        work_off(service, sweep)
    old, new = api.get("/v1/scaling?metric=knn_accuracy&by=d").json()["series"]
    assert old["points"][0]["mean"] > 0.9 > 0.1 > new["points"][0]["mean"]


@pytest.mark.parametrize("name", ["=1+1", "a.b", "Gaussian", "encoder", "x" * 65])
def test_a_name_that_could_be_mistaken_is_refused(api, npz, images, name):
    problem = api.put(f"/v1/datasets/{name}", content=npz(**images).read_bytes()).json()
    assert (problem["status"], problem["errors"][0]["field"]) == (422, "name")


def test_an_old_upload_under_a_public_data_sets_name_does_not_take_its_place_in_earlier_sweeps(
    api, service, npz, images, rows
):
    document = SPEC | {"parameters": SPEC["parameters"] | {"dataset": "cifar10"}, "analysers": []}
    earlier = submit(service, document)
    with pytest.MonkeyPatch.context() as earlier_version:
        earlier_version.delitem(BUILT_IN, "cifar10")
        own = service.state.datasets.add("cifar10", npz(**images))[0].data_hash
    later = api.post("/v1/sweeps", json=document).json()
    assert "cifar10 is an upload here" in later["warnings"][0]
    api.post(f"/v1/sweeps/{earlier.id}/extend", json={"seeds": 2}).raise_for_status()
    assert [row["data_hash"] == own for row in rows(f"sweep={earlier.id}")] == [False, False]
    assert [row["data_hash"] for row in rows(f"sweep={later['id']}")] == [own]


def test_a_refused_upload_leaves_nothing_behind(api, service):
    assert "not a whole .npz" in api.put("/v1/datasets/a", content=b"PK\3\4...").json()["detail"]
    service.state.datasets.max_bytes = 10
    assert api.put("/v1/datasets/a", content=iter([b"x" * 8] * 2)).status_code == 413
    assert api.get("/v1/datasets").json()["items"] == list(service.state.home.cache.iterdir()) == []


def test_a_table_trains_with_its_whole_numbers_still_a_regression_target(api, service):
    upload = api.put("/v1/datasets/tints?target=y", content=TABLE).json()
    assert (upload["shape"], upload["classes"], upload["regression"]) == ([3], None, True)
    assert "The column id only names the rows, so was left out." in upload["notes"]
    datasets = service.state.datasets
    planned, stored = datasets.for_specs()["tints"], datasets.by_hash(upload["data_hash"])
    assert planned.info == stored.info
    assert sorted([*stored.load().y_train, *stored.load().y_test]) == [n * n for n in range(40)]
    work_off(service, submit(service, SPEC | {"analysers": []}))
    assert [row["state"] for row in api.get("/v1/results").json()["items"]] == ["finished"]


def test_an_option_is_never_passed_over(api):
    for query, said in {
        "taget=y": "taget: unknown; did you mean target?",
        "target=x&target=y": "target: is repeated",
        "image_size=8": "image_size: does not apply to a CSV table",
        "task=guess": "task: 'guess' is not allowed",
    }.items():
        assert said in api.put(f"/v1/datasets/a?{query}", content=TABLE).json()["detail"]
    assert api.put("/v1/datasets/a?drop=x&drop=kind", content=TABLE).json()["shape"] == [1]


def test_run_takes_options_after_a_file_or_a_folder(service, folder, tmp_path, capsys):
    (file := tmp_path / "a,b=c.csv").write_text(TABLE)
    plain = shutil.copy(file, tmp_path / "a,b.csv")
    for text in (f"a={file}", f"b={plain},target=kind,drop=x", f"c={folder},image-size=4"):
        upload_assigned(service.state, text)
    found = [(upload.shape, upload.classes) for upload in service.state.datasets.listed()]
    assert found == [((4,), None), ((1,), 2), ((3, 4, 4), 3)]
    assert "Classes: 0 = b, 1 = g, 2 = r." in capsys.readouterr().out


def test_withholding_is_planned_without_the_data(service, npz, images):
    service.state.datasets.add("a", npz(**images))
    service.state.storage.remove("datasets")
    datasets = service.state.datasets.for_specs()
    config = configure({"dataset": "a", "N": 8, "unseen_classes": 0}, datasets=datasets)
    assert config.dataset.info.train_size == (images["y_train"] > 0).sum()


@pytest.mark.parametrize("name", ["digits", "CIFAR10", "dead_leaves", "encoder"])
def test_an_upload_under_a_built_in_name_is_refused_with_both_names_and_the_fix(api, name):
    answer, own = api.put(f"/v1/datasets/{name}", content=TABLE), name.lower()
    assert (answer.status_code, api.get("/v1/datasets").json()["items"]) == (422, [])
    assert re.search(f"'{name}' is taken by the built-in .* {own};.* my_{own}", answer.text)


@pytest.mark.contract
def test_a_registered_folder_trains_may_move_and_may_not_change(url, service, folder, tmp_path):
    def outcome(seed):
        sweep = work_off(service, submit(service, SPEC | {"seeds": [seed], "analysers": []}))
        return client.trials(sweep.id)[0]

    with Client(url) as client:
        client.register("tints", folder)
        first = client.wait_for_folder("tints")
        assert (first.streamed, first.class_names) == (True, ["b", "g", "r"])
        assert str(folder) not in str(client.datasets())
        client.register("tints", moved := folder.rename(tmp_path / "moved"))
        assert client.wait_for_folder("tints").data_hash == first.data_hash
        assert outcome(0).state == "finished"
        for file in moved.glob("g/*.png"):
            Image.new("RGB", (8, 8)).save(file)
        error = outcome(1).error.splitlines()[-1]
        assert f"{moved}/g/" in error
        assert "has changed since the folder was registered" in error


def test_only_an_admin_names_a_path_and_a_bad_folder_leaves_no_data_set(url, service, folder):
    (folder / "r" / "torn.png").write_bytes(b"\x89PNG")
    ada, root = (service.state.tokens.create(n, n, admin=n == "root") for n in ("ada", "root"))
    with Client(url, token=ada) as user, Client(url, token=root) as admin:
        for path in (folder, folder / "absent"):  # She does not even learn which exists.
            with pytest.raises(ApiError, match="only an admin"):
                user.register("tints", path)
        for path in (folder / "absent", "tints"):
            with pytest.raises(ApiError, match="is no folder of images"):
                admin.register("tints", path)
        admin.register("tints", folder)
        with pytest.raises(ApiError, match=r"r/torn\.png: is damaged"):
            admin.wait_for_folder("tints")
        with pytest.raises(ApiError, match="only an admin"):
            user.registration("tints")
        assert user.datasets() == []


def test_a_later_registration_takes_the_place_of_one_under_way(url, folder, monkeypatch):
    load, release, slow = folders.load_folder, threading.Event(), []

    def held_back(path, options, progress):
        found = load(path, options)
        if options.image_size is None:
            slow.append(threading.current_thread())
            release.wait(30)
        return found

    monkeypatch.setattr(folders, "load_folder", held_back)
    with Client(url) as client:
        assert client.register("tints", folder).state == "listing"
        client.register("tints", folder, image_size=4)
        later = client.wait_for_folder("tints")
        release.set()
        for thread in slow:
            thread.join()
        assert (later.shape, client.datasets()) == ([3, 4, 4], [later])


def test_a_sweep_on_too_few_held_out_samples_says_that_nothing_will_be_analysed(api):
    api.put("/v1/datasets/tints?target=y", content=TABLE)
    warnings = api.post("/v1/sweeps?dry_run=true", json=SPEC).json()["warnings"]
    assert re.search(r"none runs on data with \d held-out samples, and they need 32", str(warnings))


def stored_versions(service):
    return {name.partition(".")[0] for name in service.state.storage.names("datasets")}


@pytest.mark.contract
def test_a_version_is_kept_for_as_long_as_a_name_or_a_sweep_uses_it(api, service, npz, images):
    def put(name, shift):
        content = npz(**images | {"y_test": (images["y_test"] + shift) % 3}).read_bytes()
        return api.put(f"/v1/datasets/{name}", content=content).json()["data_hash"]

    put("tints", 0)
    trained_on, probed = put("tints", 1), put("other", 2)
    sweep = work_off(
        service, submit(service, SPEC | {"analysers": [{"probe": {"dataset": "other"}}]})
    )
    assert stored_versions(service) == {trained_on, probed}
    for name in ("tints", "other"):
        refused = api.delete(f"/v1/datasets/{name}")
        assert (refused.status_code, sweep.id in refused.text) == (409, True)
    latest = put("tints", 0)
    assert stored_versions(service) == {trained_on, probed, latest}
    assert api.delete("/v1/datasets/tints").status_code == 204
    assert api.delete("/v1/datasets/tints").status_code == 404
    api.post(f"/v1/sweeps/{sweep.id}/extend", json={"seeds": 2}).raise_for_status()
    work_off(service, sweep)
    assert service.progress(sweep.id).counts["finished"] == 2
    api.delete(f"/v1/sweeps/{sweep.id}").raise_for_status()
    assert stored_versions(service) == {probed}
    assert api.delete("/v1/datasets/other").status_code == 204
    assert (stored_versions(service), api.get("/v1/datasets").json()["items"]) == (set(), [])


def test_a_sweep_that_is_being_submitted_keeps_data_that_is_deleted_meanwhile(
    service, npz, images, monkeypatch
):
    def late(*given):
        service.state.datasets.delete("tints")
        return create(*given)

    service.state.datasets.add("tints", npz(**images))
    create = sweeps.create
    monkeypatch.setattr(sweeps, "create", late)
    sweep = work_off(service, submit(service, SPEC | {"analysers": []}))
    assert service.progress(sweep.id).counts["finished"] == 1


def test_only_its_owner_deletes_a_data_set_and_a_folders_files_stay(url, service, folder):
    ada, root = (service.state.tokens.create(n, n, admin=n == "root") for n in ("ada", "root"))
    with Client(url, token=ada) as user, Client(url, token=root) as admin:
        admin.register("tints", folder)
        admin.wait_for_folder("tints")
        with pytest.raises(ApiError, match="belongs to root"):
            user.delete_dataset("tints")
        admin.delete_dataset("tints")
    assert (stored_versions(service), len([*folder.rglob("*.png")])) == (set(), 40)


KILLED_UPLOAD = """
import os, sys
from cltheory_core.data.arrays import Arrays
from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state

with open_state(Settings(home=sys.argv[1])) as state:
    state.datasets.add("kept", sys.argv[2])
    (state.home.cache / "received.partial").touch()
    Arrays.save = lambda *_: os.kill(os.getpid(), 9)
    state.datasets.add("lost", sys.argv[3])
"""


def test_a_kill_during_an_upload_leaves_nothing_after_the_next_start(home, npz, images, request):
    files = npz(**images), npz(x=images["x_train"])
    assert (
        subprocess.run([sys.executable, "-c", KILLED_UPLOAD, home, *files], check=False).returncode
        == -9
    )
    assert len([*home.rglob("*.partial")]) == 2
    service = request.getfixturevalue("service")
    (kept,) = service.state.datasets.listed()
    assert ([*home.rglob("*.partial")], stored_versions(service)) == ([], {kept.data_hash})


def test_partly_labelled_data_is_planned_as_it_is_stored(api, service, npz, images, rows):
    images["y_train"][30:] = -1
    upload = api.put("/v1/datasets/tints", content=npz(**images).read_bytes()).json()
    datasets = service.state.datasets
    assert datasets.for_specs()["tints"].info == datasets.by_hash(upload["data_hash"]).info
    work_off(service, submit(service, SPEC | {"analysers": ["probe"]}))
    assert rows()[0]["knn_accuracy"] > 0.9


def test_run_goes_on_with_an_unfinished_sweep_only_if_its_data_is_unchanged(service, npz, images):
    content = json.dumps({"parameters": {"dataset": "own", "N": 8}, "analysers": []}).encode()
    service.state.datasets.add("own", npz(**images))
    sweep = service.submit(content)
    assert service.unfinished(service.state.check(content)).id == sweep.id
    service.state.datasets.add("own", npz(**images | {"x_train": images["x_train"] // 2}))
    assert service.unfinished(service.state.check(content)) is None
