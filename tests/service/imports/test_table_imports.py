"""Tables of results as sweeps."""

import html
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.doubles import plant, spec

EXAMPLE = Path(__file__).parents[3] / "examples/old-results"
TABLE = (EXAMPLE / "results.csv").read_bytes()


def runs():
    return pd.read_csv(io.BytesIO(TABLE))


def csv(frame):
    return frame.to_csv(index=False).encode()


@pytest.mark.contract
def test_the_example_is_imported_answered_bundled_and_deleted(api, take, series, rows, elsewhere):
    sweep = take(TABLE, "name=old")
    assert (sweep["state"], sweep["imported"], sweep["mlflow_pending"]) == ("finished", "table", 0)
    assert sweep["warnings"][0] == (
        "Parameters: method, N. Seed: seed. Metrics: err. Left out: run_id, finished_at."
    )
    found = series(f"sweep={(own := sweep['id'])}&metric=err&by=N")
    exponents = [one["fit"]["exponents"]["N"]["value"] for one in found]
    assert exponents == pytest.approx([-0.5, -0.35], abs=0.02)
    assert all(word in " ".join(found[0]["notes"]) for word in ("convergence", "control"))
    judged = api.post(f"/v1/sweeps/{own}/claims", content=(EXAMPLE / "claims.yaml").read_bytes())
    assert [one["verdict"] for one in judged.json()["items"]] == ["supported", "contradicted"]
    assert take(TABLE, status=200)["id"] == own
    with elsewhere() as other:
        theirs = take(api.get(f"/v1/sweeps/{own}/bundle").content, into=other)["id"]
        assert other.get(f"/v1/scaling?sweep={theirs}&metric=err&by=N").json()["series"] == found
    assert api.delete(f"/v1/sweeps/{own}").status_code == 204
    assert not rows()
    assert take(TABLE)["id"] != own


def test_every_route_reads_a_table_beside_our_own_sweeps(api, service, take, series):
    ours = plant(service, spec({"N": [32, 64, 128]}), lambda p, _: {"norm_cv": 1 / p["N"]}, 0.01)
    odd = runs().assign(norm_cv=lambda f: f.err / 2, d=lambda f: f.err**2)
    odd["method"] = odd.method.replace("ours", "<b>$x^$</b>")
    odd = odd.rename(columns={"err": "=val/<i>$e^$"}).assign(**{"control.norm_cv": 0.9})
    own = take(csv(odd), "parameter=method&parameter=N")["id"]
    for path in (
        "/",
        "/v1/sweeps",
        *(f"/v1/sweeps/{own}{more}" for more in ("", "/trials", "/claims", "/report", "/events")),
        f"/v1/sweeps/{own}/best?metric=norm_cv&goal=minimize",
        *(f"/v1/trials/{own}-0{more}" for more in ("", "/metrics?metric=d")),
        *(f"/v1/results?format={kind}" for kind in ("json", "csv", "parquet")),
        "/v1/results?method=baseline",
        "/v1/scaling?metric=train.loss&by=d",
        "/v1/scaling?metric=norm_cv&by=N&format=svg",
        "/v1/scaling?metric=excess_loss&by=N",
        f"/v1/compare?metric=norm_cv&between=sweep&baseline={ours}",
        "/v1/compare?metric=norm_cv&between=method&baseline=baseline",
        "/v1/relation?metric=norm_cv&against=alignment",
        f"/v1/relation?sweep={own}&metric=norm_cv&against=d&format=svg",
        "/metrics",
    ):
        assert api.get(path).status_code == 200, path
    assert ",'=val" in api.get("/v1/results?format=csv").text
    page = api.get(f"/sweeps/{own}").text
    assert "<b>$" not in page
    assert "<i>" not in page
    link = html.unescape(re.search(r'href="([^"]+format=svg)', page)[1])
    assert api.get(link).status_code == 200
    assert "imported table" in api.get(f"/v1/trials/{own}-0/figures").text
    assert [len(s["points"]) for s in series("metric=norm_cv*d&by=N")] == [3, 0, 0]
    assert series(f"sweep={own}&metric=norm_cv&by=N")[0]["points"][0]["control"] == 0.9
    for action in ("extend", "analyse", "retry", "settle?budget_seconds=1"):
        refused = api.post(f"/v1/sweeps/{own}/{action}")
        assert (refused.status_code, "imported from a table" in refused.text) == (409, True)


def test_columns_that_are_named_as_ours_break_no_query(api, take):
    frame = runs().rename(columns={"N": "batch_size", "err": "population_loss"})
    take(csv(frame.assign(objective=1, encoder=2, dataset=3, augmentation=4)))
    for query in (
        "relation?metric=excess_loss&against=population_loss",
        "compare?metric=population_loss&between=method&baseline=ours&by=batch_size",
    ):
        assert api.get(f"/v1/{query}").status_code == 200


def test_tables_that_overlap_are_never_pooled(take, series):
    whole, part = take(TABLE)["id"], take(csv(runs().head(30)))["id"]
    found = series("metric=err&by=N&method=baseline")
    assert [one["fixed"]["import"] for one in found] == [whole, part]
    assert {point["seeds"] for one in found for point in one["points"]} == {5}


def test_columns_are_told_apart_by_how_they_vary(take, series):
    frame, random = runs(), np.random.default_rng(0)
    frame = frame.assign(
        Name=[f"lively-sun-{n}" for n in frame.index],
        gpu=random.choice(["a100", "h100"], len(frame)),
        top1=random.choice([0.81, 0.82, 0.83], len(frame)),
        seconds=random.integers(50, 90, len(frame)),
        warmup=frame.N * 3,
        epochs=100,
    )
    columns = take(frame.to_parquet())["spec"]["columns"]
    assert columns == {
        "metrics": ["err", "top1", "seconds"],
        "numbers": ["N", "warmup", "epochs"],
        "labels": ["method"],
    }
    assert [len(one["points"]) for one in series("metric=err&by=N")] == [6, 6]


@pytest.mark.parametrize(
    ("content", "query", "words"),
    [
        (b"N,size,err\n8,100,0.5\n16,300,0.4\n32,700,0.3\n", "", "size may be set for a run"),
        (b"name,N,err\na,8,0.5\nb,8,0.4\nc,16,0.3\n", "", "name the column of seeds"),
        (b"N,err\n8,0.5\n16,OOM\n32,0.3\n", "", "line 3 holds 'OOM'"),
        (b"N,err\n8,0.5\n16,1e200\n", "metric=err", "beyond"),
        (b"N,state\n8,0.5\n16,0.4\n", "metric=state", "rename"),
        (TABLE, "metric=eror", "did you mean err?"),
        (TABLE, "metric=N&parameter=N", "choose one"),
        (TABLE, "source=x", "source"),
        (b"N,err\n" + b"1,2\n" * 100_001, "", "100,001 rows"),
        (b"", "", "is empty"),
        (TABLE + b"Total,,,20160,120,9.5\n", "", "line 62 holds 'Total', so it is no run"),
    ],
    ids=range(11),
)
def test_a_doubtful_table_is_refused_with_the_cause(take, rows, content, query, words):
    assert words in take(content, query, 422)["detail"]
    assert not rows()
