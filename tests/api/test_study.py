"""`cltheory.run`, with parts that a notebook's cells define."""

import asyncio
import json
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from rich.console import Console
from typer.testing import CliRunner

import cltheory
from cltheory_api.cli import exits
from cltheory_api.cli.main import app
from cltheory_api.progress import SweepProgress
from cltheory_core.plugins import files, stored_metrics
from cltheory_workers.node import CACHE
from tests.doubles import spec, submit, work_off
from tests.plugins import CELL, EVERY_KIND, run_cell

LAWFUL = '''
class Root(Analyser):
    """It reads the square root of d, a little off for each seed."""
    metrics = (Metric("root", "", law=Law("sqrt(d)", {"d": 0.5}, at_dimension=lambda d: d**0.5)),)
    claims = ({"name": "grows", "metric": "root", "by": "d", "exponent": {"at_least": 0.4}},)
    def measure(self, subject):
        z = subject.embeddings(64, "clean")
        return Findings({"root": z.shape[1] ** 0.5 + 1e-3 * float(z[0, 0])})
'''


@pytest.fixture
def run(tmp_path_factory, monkeypatch):
    """All share one home, as the runs of one notebook do."""
    monkeypatch.setattr(stored_metrics, "_known", {})
    monkeypatch.setenv(CACHE, str(tmp_path_factory.getbasetemp() / "studies/cache"))

    def run(parameters=(), parts=(), datasets=None, **fields):
        document = spec(parameters, **{"analysers": [], "seeds": 3} | fields)
        home = tmp_path_factory.getbasetemp() / "studies"
        return cltheory.run(document, parts, datasets=datasets, home=home)

    return run


def test_an_edit_trains_anew_as_a_series_of_its_own_and_the_baseline_is_reused(run):
    names, grid = run_cell(CELL), {"objective": ["infonce", "my_loss"], "N": [8, 16], "steps": 3}
    first = run(grid, [names["MyLoss"]])
    again = run(grid, [run_cell(CELL, names)["MyLoss"]])
    edited = run(grid, [run_cell("POWER = 4", names)["MyLoss"]])
    assert [study.sweep.trials.reused for study in (first, again, edited)] == [0, 12, 6]
    own = {"objective": names["MyLoss"], "sweep": [first.id, edited.id]}
    assert len(edited.scaling("train.loss", "N", **own).series) == 2
    (series,) = edited.compare("train.loss", "sweep", first.id, **own).series
    assert all(point.difference != 0 for point in series.points)
    assert (len(first.results()), repr(first)) == (12, f"<Study {first.id}: 12 finished>")
    with pytest.raises(cltheory.InvalidInput, match="'my_loss' is unknown"):
        run(grid)


def test_it_runs_in_an_event_loop_on_the_users_data_with_parts_of_every_kind(
    run, images, npz, tmp_path
):
    names = run_cell(CELL + EVERY_KIND)
    parts = {
        "objective": names["Pull"],
        "encoder": names["Squashed"],
        "augmentation": names["Mask"],
    }
    flat = {name: array.reshape(len(array), -1).squeeze() for name, array in images.items()}
    datasets = {"given": flat, "saved": npz(**flat), "loaded": cltheory.load_npz(npz(**flat))}
    document = {"parameters": parts | {"dataset": [*datasets], "d": 4, "N": 8, "steps": 2}}
    document |= {"seeds": 1, "analysers": [names["Length"]]}

    async def cell():
        study = cltheory.run(document, datasets=datasets)
        return study, study.results()

    study, frame = asyncio.run(cell())
    assert frame["mean_length"].notna().sum() == 3
    assert study.load_network(study.trials()[0])(torch.zeros(5, 192)).shape == (5, 4)
    assert "mean_length" in study.report(tmp_path / "report.html").read_text()
    names["Network"] = None
    with pytest.raises(cltheory.InvalidInput, match="its code has changed"):
        study.load_network(study.trials()[0])


@pytest.mark.parametrize("where", ["slack = lambda z: 1 / 0", "Pulling = lambda network: 1 / 0"])
def test_a_failing_part_raises_its_own_error_at_once(run, where):
    with pytest.raises((ZeroDivisionError, cltheory.InvalidInput)) as caught:
        run({"objective": run_cell(CELL + where)["MyLoss"]})
    assert 'File "<cell>"' in str(caught.getrepr(style="native"))


def test_after_ctrl_c_the_next_run_reuses_what_had_finished(run, monkeypatch):
    def interrupt(bar, status):
        if status.trials.finished:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(SweepProgress, "show", interrupt)
        with pytest.raises(KeyboardInterrupt, match="reuse the 3 trials"):
            run({"d": [5, 6]})
    assert repr(run({"d": [5, 6]})).endswith("3 reused, 6 finished>")


def test_the_callers_torch_settings_neither_change_nor_reach_the_numbers(run, monkeypatch):
    noisy = run_cell(CELL + "slack = lambda z: 0 * torch.rand(())")["MyLoss"]
    usual = run({"objective": noisy}, resources={"cpu": 2}).results()["train.loss"]
    monkeypatch.delattr(torch, "set_num_threads")
    state = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            study = run({"objective": noisy}, reuse=False)
            assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.float64, False)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(state, torch.get_rng_state())
    assert study.results()["train.loss"].equals(usual)


def test_a_search_stops_trials_early(run):
    aim = {"metric": {"name": "train.loss", "goal": "minimize"}, "seeds": 1}
    grid = {"learning_rate": [1e-1, 1e-6, 1e-7], "steps": 30}
    counts = run(grid, early_terminate={"type": "hyperband", "min_iter": 3}, **aim).sweep.trials
    assert (counts.stopped > 0, counts.stopped + counts.finished) == (True, 3)


def test_a_study_is_settled_in_this_process(run):
    claim = {"name": "low", "metric": "train.loss", "by": "N", "value": {"at_most": 100}}
    study = run({"d": 7}, seeds=1, claims=[claim])
    assert study.settle(60, "low").trials.finished > 1
    assert [verdict.verdict for verdict in study.claims("low")] == ["supported"]


def test_a_cells_part_brings_its_claims_and_its_law(run):
    study = run({"d": [4, 9, 16]}, analysers=[run_cell(CELL + LAWFUL)["Root"]])
    (series,) = study.scaling("root", "d").series
    assert ([p.theory for p in series.points], series.theory.exponents) == ([2, 3, 4], {"d": 0.5})
    first = study.claims()[0]
    assert (first.id, first.source) == ("grows", "the plug-in Root")
    assert first.verdict == "holds_without_training"
    broken = run_cell(CELL + LAWFUL.replace('"root", "by"', '"rot", "by"'))["Root"]
    with pytest.raises(cltheory.InvalidInput, match=r"root.claims\[0\].metric"):
        run(analysers=[broken])


def test_a_packages_part_brings_its_claims_and_its_law(site, service, api, series):
    site.install("lab", LAWFUL, root="Root")
    sweep = work_off(service, submit(service, spec({"d": [4, 9, 16]}, analysers=["root"])))
    assert series("metric=root&by=d")[0]["theory"]["statement"] == "sqrt(d)"
    first = api.get(f"/v1/sweeps/{sweep.id}/claims").json()["items"][0]
    assert (first["id"], first["verdict"]) == ("grows", "holds_without_training")


def test_in_jupyter_one_output_is_updated(run, monkeypatch):
    shown, status = [], run().sweep
    output = types.SimpleNamespace(update=lambda bundle, raw: shown.append(bundle))
    ipython = types.SimpleNamespace(display=lambda bundle, **_: output)
    monkeypatch.setitem(sys.modules, "IPython.display", ipython)
    with SweepProgress(Console(force_jupyter=True)) as bar:
        bar.show(status)
        bar.show(status)
    assert [one["text/html"] for one in shown] == [
        '<progress value="1.000"></progress> 3/3 trials, finished'
    ]


def test_the_example_notebook_runs_with_neither_ray_nor_mlflow_nor_the_usual_home(tmp_path):
    cells = json.loads(Path("examples/own-loss.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code += "\nimport sys; print(len(gap.series[0].points), {'ray', 'mlflow'} & {*sys.modules})"
    settings = {"CLTHEORY_HOME": str(tmp_path / "home"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command, env=os.environ | settings, cwd=tmp_path) == b"3 set()\n"
    assert {path.name for path in tmp_path.iterdir()} == {"spectral.pdf", "spectral.tex"}
    assert (tmp_path / "spectral.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("settings", "source", "cause"),
    [
        ({"CLTHEORY_RAY_ADDRESS": "127.0.0.1:1"}, CELL, "cannot be sent code"),
        ({}, "x = 1", "defines no objective"),
        ({}, CELL + "class Half(Objective): pass", "half cannot be used, because it does not"),
    ],
    ids=["attached", "empty", "unfit"],
)
def test_the_command_refuses_parts_before_anything_starts(
    site, home, monkeypatch, settings, source, cause
):
    monkeypatch.setattr(exits, "_SIGNALS", ())
    (file := home.with_name("mine.py")).write_text(source)
    env = {"CLTHEORY_HOME": str(home), files.VARIABLE: "[]", **settings}
    ended = CliRunner().invoke(app, ["run", "examples/digits.yaml", "--parts", str(file)], env=env)
    assert (ended.exit_code, cause in ended.output, home.exists()) == (2, True, False)


def test_pairs_may_be_tensors_and_train_in_one_process(tmp_path):
    x = torch.randn(200, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    pairs = {"own": {"x": x[:, :3].bfloat16(), "x2": x[:, 1:].tolist()}}
    parameters = {"dataset": "own", "encoder": "linear", "d": 2, "N": 8, "steps": 2}
    document = {"parameters": parameters, "seeds": 1, "analysers": ["retrieval"]}
    assert [*cltheory.run(document, datasets=pairs, home=tmp_path).results().gallery_size] == [40]
    with pytest.raises(cltheory.InvalidInput, match="this one process"):
        cltheory.run(document | {"resources": {"workers": 2}}, datasets=pairs, home=tmp_path)
    with pytest.raises(cltheory.InvalidInput, match="is a tuple"):
        cltheory.run(document, datasets={"own": (x, x)}, home=tmp_path)
