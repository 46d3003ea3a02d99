"""A sweep as one file, in another home."""

import hashlib
import io
import json
import socket
import zipfile
from pathlib import Path

import pytest

from cltheory_core.plugins.stored_metrics import known_traces
from cltheory_service.imports.format import FORMAT
from cltheory_service.store import lifecycle
from tests.doubles import spec, submit, work_off
from tests.plugins import EVERY_KIND, PARTS

STORED = Path(__file__).parents[2] / "bundles"
"""A bundle of each format, which must never change, beside the exponent that it gave."""
CLAIM = {"name": "falls", "metric": "1 - knn_accuracy", "by": "N", "exponent": {"at_most": 0}}


def answers(api, sweep, metric):
    paths = (
        f"/v1/scaling?sweep={sweep}&metric={metric}&by=N",
        f"/v1/scaling?sweep={sweep}&metric=train.loss&by=d&step=2",
        f"/v1/compare?sweep={sweep}&metric={metric}&between=d&baseline=4",
        f"/v1/sweeps/{sweep}/best?metric={metric}",
        f"/v1/sweeps/{sweep}/claims",
        f"/v1/results?sweep={sweep}",
    )
    return [json.loads(api.get(p).raise_for_status().text.replace(sweep, "ID")) for p in paths]


def unpacked(bundle):
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(files, *, rehash=True):
    if rehash:
        hashes = {n: hashlib.sha256(c).hexdigest() for n, c in files.items() if "manifest" not in n}
        manifest = json.loads(files["manifest.json"]) | {"files": hashes}
        files = files | {"manifest.json": json.dumps(manifest)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def edited(files, name, change):
    """`change` alters the sweep's record, or the first trial's."""
    first, *rest = files[name].splitlines() if name.endswith(".jsonl") else [files[name]]
    change(record := json.loads(first))
    return packed(files | {name: b"\n".join([json.dumps(record).encode(), *rest])})


def test_another_home_gives_the_same_answers_without_the_data_or_the_plugin(
    api, service, take, elsewhere, site, npz, images, home
):
    law = 'Law("It is flat.", {"N": 0}), headline=True'
    claims = (
        'claims = ({"name": "long", "metric": "mean_length", "by": "N", "value": {"at_least": 0}},)'
    )
    source = EVERY_KIND.replace("headline=True", law) + f"    {claims}\n"
    site.install("every-kind", source, **PARTS)
    with elsewhere():  # A start records the plug-ins.
        (home.parent / "elsewhere/plugins.json").unlink()
    api.put("/v1/datasets/tints", content=npz(**images).read_bytes()).raise_for_status()
    parameters = {"objective": "pull", "dataset": "tints", "augmentation": "mask"}
    document = spec(parameters | {"N": [8, 16], "d": [4, 6]}, seeds=2, claims=[CLAIM])
    del document["parameters"]["dataset.dim"]
    sweep = work_off(service, submit(service, document | {"analysers": ["probe", "length"]})).id
    before = [answers(api, sweep, metric) for metric in ("knn_accuracy", "mean_length")]
    assert {"falls", "long"} <= {verdict["id"] for verdict in before[0][4]["items"]}
    bundle = api.get(f"/v1/sweeps/{sweep}/bundle?weights=true").content
    weights = api.get(f"/v1/trials/{sweep}-3/artifacts/weights.safetensors").content
    site.uninstall("every-kind")
    with elsewhere() as other:
        copy = take(bundle, into=other)["id"]
    site.restart()
    with elsewhere() as other:
        assert [answers(other, copy, m) for m in ("knn_accuracy", "mean_length")] == before
        assert other.get(f"/v1/trials/{copy}-3/artifacts/weights.safetensors").content == weights
        assert "imported from a bundle" in other.post(f"/v1/sweeps/{copy}/retry").text


@pytest.mark.contract
def test_an_import_is_never_reused_pooled_or_served(api, ran, take, series):
    document = {"seeds": 2, "analysers": []}
    first = ran(**document)
    files = unpacked(api.get(f"/v1/sweeps/{first}/bundle?weights=true").content)
    api.delete(f"/v1/sweeps/{first}")
    files["report.html"] = b"<script>forged</script>"
    forged = edited(files, "trials.jsonl", lambda t: [m.update(value=1) for m in t["measurements"]])
    copy = take(forged)["id"]
    assert take(forged, status=200)["id"] == copy
    assert "forged" not in api.get(f"/v1/sweeps/{copy}/report").text
    own = ran(**document)
    assert api.get(f"/v1/sweeps/{own}").json()["trials"]["reused"] == 0
    theirs, ours = series("metric=train.loss&by=N")
    assert theirs["fixed"]["import"] == copy
    assert [ours] == series(f"sweep={own}&metric=train.loss&by=N")


def test_a_bundle_names_nothing_of_the_sender(api, service, home):
    sweep = service.submit(json.dumps(spec(seeds=1)).encode(), "a-private-key", "alice")
    assert api.get(f"/v1/sweeps/{sweep.id}/bundle").status_code == 409
    lifecycle.fail_remaining(service.db, sweep.id, f"OSError: {home} on {socket.gethostname()}")
    content = b"".join(unpacked(api.get(f"/v1/sweeps/{sweep.id}/bundle").content).values())
    for private in ("alice", "a-private-key", "OSError", "127.0.0.1", str(home.parent)):
        assert private.encode() not in content


def test_a_damaged_or_hostile_bundle_changes_nothing(api, service, take, rows):
    whole = (STORED / "1.zip").read_bytes()
    files, traces = unpacked(whole), dict(known_traces())
    trace = {"x": {"kind": "analyser", "numeric": {}, "metrics": {}}}

    def sweep(**fields):
        return edited(files, "sweep.json", lambda record: record.update(fields))

    def trial(**fields):
        return edited(files, "trials.jsonl", lambda record: record.update(fields))

    def parameters(**fields):
        return edited(files, "trials.jsonl", lambda record: record["parameters"].update(fields))

    value = {"metric": "norm_cv", "step": 4, "layer": "embedding", "value": 1}
    for words, content in [
        ("is damaged", whole[: len(whole) // 2]),
        ("has changed", packed(files | {"sweep.json": files["sweep.json"] + b" "}, rehash=False)),
        ("no bundle", packed({"a.csv": b"1"}, rehash=False)),
        ("upgrade cltheory", packed(files | {"manifest.json": json.dumps({"format": FORMAT + 1})})),
        ("as no bundle does", packed(files | {"report.html": bytes(30 << 20)})),
        ("no part of a bundle", packed(files | {"weights/../../../x": b"x"})),
        ("is damaged", packed(files | {"weights/0.safetensors": b"<html>"})),
        ("no trials", packed(files | {"trials.jsonl": b""})),
        ("owner", sweep(owner="admin")),
        ("state", sweep(state="queued")),
        ("being settled", sweep(settlement={"state": "running"})),
        ("sweep.json", sweep(definition={"columns": {"metrics": [1]}})),
        ("cannot be answered", sweep(definition={"parameters": 3}, plugins=trace)),
        ("artifacts", trial(artifacts=[{"name": "x", "key": "../cltheory.db"}])),
        ("state", trial(state="queued")),
        ("value", trial(measurements=[value | {"value": float("nan")}])),
        ("two values", trial(measurements=[value, value])),
        ("has no N", trial(parameters={})),
        ("impossible N", parameters(N=0)),
        ("impossible objective", parameters(objective=None)),
        ("parameters.d", parameters(d=[1])),
        ("uses the name", parameters(trial_id="x")),
    ]:
        assert words in take(content, status=422)["detail"], words
    assert (rows(), service.state.storage.names("trials"), known_traces()) == ([], [], traces)
    assert not [*service.state.home.cache.glob("*.partial")]


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_bundle_of_every_format_opens(api, take, series, number):
    sweep = take((STORED / f"{number}.zip").read_bytes())["id"]
    (found,) = series(f"sweep={sweep}&metric=norm_cv&by=d")
    expected = json.loads((STORED / f"{number}.json").read_text())
    exponent = found["fit"]["exponents"]["d"]
    assert [exponent["value"], *exponent["ci"]] == pytest.approx(expected)
    assert api.get(f"/v1/trials/{sweep}-0/figures?format=svg").status_code == 200
