"""The analysers on a user's own embeddings."""

import base64
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file
from typer.testing import CliRunner

from cltheory_api.cli import exits
from cltheory_api.cli.main import app
from cltheory_core import Analyser, InvalidInput
from cltheory_core.embeddings.analysis import analyze
from cltheory_core.registry import parts

RANDOM = np.random.default_rng(0)
Z, NOISE = RANDOM.standard_normal((2, 200, 6), dtype=np.float32)
VIEWS, Y = Z + NOISE, (Z[:, 0] > 0).astype(np.int64)
QUICK = {"alignment": {}, "spectrum": {}, "probe": {}}


def frame(x, stem):
    return pd.DataFrame(x.astype(float), columns=[f"{stem}{i}" for i in range(x.shape[1])])


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exits, "_SIGNALS", ())  # They belong to pytest.


def test_figures_match_their_definitions_and_what_needs_a_network_is_left_out():
    found = analyze(torch.from_numpy(Z).requires_grad_(), views=VIEWS, labels=Y, N=16)
    norms = np.linalg.norm(Z, axis=1)
    cosines = (Z * VIEWS).sum(axis=1) / norms / np.linalg.norm(VIEWS, axis=1)
    assert found.metrics["alignment"] == pytest.approx(cosines.mean(), rel=1e-5)
    assert found.metrics["norm_cv"] == pytest.approx(norms.std() / norms.mean(), rel=0.005)
    assert found.metrics["linear_accuracy"] > 0.9 > found.metrics["null_linear_accuracy"]
    assert not {"alignment_bound", "ood_auroc"} & found.metrics.keys()
    assert found.left_out.keys() == {"eta2", "posterior"}
    scored = {section.analyser: section.samples for section in found.sections}
    assert (scored["spectrum"], scored["probe"], scored["gaussian_model"]) == (200, 40, 40)


def test_a_probe_never_meets_its_query_and_copies_are_pointed_out():
    nearest, labels = {"probe": {"k": 1}}, RANDOM.integers(10, size=200)
    assert analyze(Z, views=Z, labels=labels, analysers=nearest).metrics["knn_accuracy"] < 0.3
    twice = analyze(np.tile(Z, (2, 1)), labels=np.tile(labels, 2), analysers=nearest)
    assert twice.metrics["knn_accuracy"] < 0.3
    assert "200 of the 400 samples repeat" in twice.notes[-1]


def test_unit_vectors_get_no_shell_and_lone_views_only_uniformity():
    unit = torch.nn.functional.normalize(torch.from_numpy(Z)).bfloat16()
    found = analyze(unit, analysers={"gaussianity": {}, "alignment": {}, "probe": {}})
    assert not {"norm_cv", "anderson_pass", "alignment"} & found.metrics.keys()
    assert found.metrics["uniformity_gap"] == pytest.approx(0, abs=0.02)
    assert found.left_out == {"probe": "it needs labelled data"}


def test_each_analyser_runs_on_embeddings_or_says_what_it_needs():
    found = analyze(Z, views=VIEWS, labels=Y, N=16, analysers={n: {} for n in parts(Analyser)})
    assert {section.analyser for section in found.sections} == {
        *("alignment", "clustering", "contexture", "embedding_map", "finite_batch"),
        *("gaussian_model", "gaussianity", "linear_probe", "neural_collapse", "probe", "spectrum"),
        "information",
    }
    assert all(reason.startswith("it needs ") for reason in found.left_out.values())
    assert found.left_out["layer_relations"] == "it needs the network"


def test_every_format_gives_the_same_figures():
    np.savez("a.npz", Z=Z, views=VIEWS, y=Y)
    save_file({"hidden": Z, "other": VIEWS, "labels": Y}, "a.safetensors")
    np.save("z.npy", Z)
    frame(VIEWS, "v").to_csv("views.csv")
    pd.DataFrame({"kind": np.array(["cat", "dog"])[Y]}).to_csv("labels.csv", index=False)
    frame(Z, "e").join(frame(VIEWS, "v")).assign(label=Y).to_csv("a.csv", sep=";", decimal=",")
    pd.DataFrame({"a": [*Z], "b": [*VIEWS], "kind": Y}).to_parquet("a.parquet")
    expected = analyze(Z, views=VIEWS, labels=Y, analysers=QUICK).metrics
    for file, names in {
        "a.npz": {},
        "a.safetensors": {"views": "other"},
        "z.npy": {"views": "views.csv", "labels": "labels.csv"},
        "a.csv": {"views": "v*"},
        "a.parquet": {"views": "b", "labels": "kind"},
    }.items():
        assert analyze(file, analysers=QUICK, **names).metrics == expected, file


def test_a_files_own_split_is_kept_and_fractions_are_a_target():
    y = 3 * Z[:, 1]
    np.savez("a.npz", x_train=Z[:100], x_test=Z[100:], y_train=y[:100], y_test=y[100:] + 2)
    found = analyze("a.npz", analysers={"linear_probe": {}})
    assert found.metrics["linear_rmse"] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("extra", [Y, Z[:, 0], np.array(["a", "b"])[Y]])
def test_a_column_that_may_be_no_coordinate_is_refused(extra):
    frame(Z, "e").assign(age=extra).to_csv("a.csv", index=False)
    with pytest.raises(InvalidInput, match=r"age in a\.csv may not be among the coordinates"):
        analyze("a.csv")
    assert analyze("a.csv", table={"drop": "age"}, analysers={"spectrum": {}}).d == 6


def test_two_vectors_or_a_loose_pattern_are_not_joined_into_one_embedding():
    pd.DataFrame({"view1": [*Z], "view2": [*VIEWS]}).to_parquet("a.parquet")
    with pytest.raises(InvalidInput, match=r"view2\[0\].* may not be among the coordinates"):
        analyze("a.parquet")
    assert analyze("a.parquet", views="view2", analysers=QUICK).d == 6
    frame(Z, "e").assign(error=Z[:, 0]).to_csv("a.csv")
    with pytest.raises(InvalidInput, match="also matches error"):
        analyze("a.csv", embeddings="e*")
    assert analyze("a.csv", embeddings="e[0-9]*", analysers=QUICK).d == 6


@pytest.mark.parametrize("file", ["z.npy", "z.parquet"])
@pytest.mark.parametrize(
    ("labels", "table"),
    [
        ({0: Y}, {"header": True}),
        ({"label": np.array(["1", "x"])[Y]}, {"categorical": "label"}),
        ({"fold": np.arange(200) % 7, "kind": Y}, {"drop": "fold"}),
    ],
)
def test_an_option_reaches_the_file_that_it_concerns(file, labels, table):
    np.save("z.npy", Z)
    frame(Z, "e").to_parquet("z.parquet")
    pd.DataFrame(labels).to_csv("y.csv", index=False)
    with pytest.raises(InvalidInput, match=next(iter(table))):
        analyze(file, labels="y.csv")
    found = analyze(file, labels="y.csv", table=table, analysers={"probe": {}})
    assert found.metrics == analyze(Z, labels=Y, analysers={"probe": {}}).metrics
    with pytest.raises(InvalidInput, match="absent"):
        analyze(file, labels="y.csv", table=table | {"drop": "absent"})


def test_fractions_that_are_called_categories_are_classes():
    frame(Z, "e").assign(label=Y + 0.5).to_csv("a.csv")
    assert analyze("a.csv", table={"categorical": "label"}, analysers=QUICK).classes == 2


FILES, ORDER = np.array([f"{n}.jpg" for n in range(200)]), RANDOM.permutation(200)


@pytest.mark.parametrize(
    ("ours", "theirs", "table"),
    [
        ({"filename": FILES}, {"filename": FILES}, {}),
        ({"filename": FILES}, {"filename": FILES}, {"drop": "filename"}),
        ({"scan": FILES, "id": np.arange(200)}, {"picture": FILES}, {}),
        ({"id": np.arange(200)}, {"ID": np.arange(200)}, {}),
        ({"patient": 7 * ORDER}, {"patient": 7 * ORDER}, {"drop": "patient"}),
        ({"subject": np.arange(200)}, {"subject": np.arange(200)}, {"drop": "subject"}),
        ({"id": ORDER + 10**10}, {"id": [f"00{n + 10**10}" for n in ORDER]}, {}),
        ({"id": ORDER + 10**18}, {"id": ORDER + 10**18}, {}),
        (*[{"scan": ORDER // 10, "slice": ORDER % 10}] * 2, {"drop": ["scan", "slice"]}),
    ],
)
def test_rows_with_keys_are_paired_by_them(ours, theirs, table):
    frame(Z, "e").assign(**ours).to_parquet("z.parquet")
    frame(VIEWS, "e").assign(**theirs)[::-1].to_csv("views.csv", index=False)
    pd.DataFrame({"label": Y} | theirs).iloc[ORDER].reset_index(drop=True).to_csv("y.csv")
    found = analyze("z.parquet", views="views.csv", labels="y.csv", table=table, analysers=QUICK)
    assert found.metrics == analyze(Z, views=VIEWS, labels=Y, analysers=QUICK).metrics


def test_a_column_that_both_files_have_pairs_them_and_an_index_in_another_order_is_refused():
    frame(Z, "e").assign(node=7 * ORDER).to_csv("z.csv", index=False)
    np.savez("z.npz", z=Z, node=7 * ORDER[:, None])
    (labels := pd.DataFrame({"node": 7 * ORDER, "label": Y}).iloc[ORDER]).to_csv(
        "y.csv", index=False
    )
    for file, name in (("z.csv", "e*"), ("z.npz", None)):
        found = analyze(file, embeddings=name, labels="y.csv", analysers=QUICK)
        assert found.metrics == analyze(Z, labels=Y, analysers=QUICK).metrics
    with pytest.raises(InvalidInput, match=r"labels\.loc"):
        analyze(frame(Z, "e"), labels=labels.label)


def test_an_arrays_keys_pair_it_with_a_longer_table():
    np.savez("z.npz", features=Z[:180], paths=FILES[:180])
    pd.DataFrame({"file": FILES, "label": Y}).iloc[ORDER].to_csv("y.csv", index=False)
    found = analyze("z.npz", labels="y.csv", analysers=QUICK)
    assert found.metrics == analyze(Z[:180], labels=Y[:180], analysers=QUICK).metrics
    assert any("paired by file, and 20 of its rows have no embedding" in n for n in found.notes)


def test_files_whose_own_names_cannot_be_paired_are_refused():
    (table := frame(Z, "e").assign(file=FILES)).to_csv("z.csv")
    for cause, other in {
        "lacks 1 values of file in z.csv, such as '0.jpg'": table.replace("0.jpg", "x.jpg"),
        "share no value.* set drop=file": table.assign(file="val/" + table.file),
        "same numbers in another order": table.drop(columns="file").iloc[ORDER],
        "columns in different orders": table.iloc[:, ::-1],
    }.items():
        other.to_csv("views.csv")
        with pytest.raises(InvalidInput, match=cause):
            analyze("z.csv", views="views.csv")
    pd.concat([table, table[:3]], ignore_index=True).to_csv("views.csv")
    with pytest.raises(InvalidInput, match="repeats its values"):
        analyze("z.csv", views="views.csv", table={"drop": "file"})


def test_what_is_unambiguous_is_read_and_what_is_not_asked_for_does_not_matter():
    np.save("pooled.npy", Z[..., None, None])
    np.savez("pickled.npz", z=Z, meta=np.array([{}] * 200), labels=np.array([{}] * 200))
    frame(Z, "e").assign(labels=0, scan=FILES).to_csv("one class.csv")
    frame(Z, "e").assign(label=ORDER, day=pd.Timestamp(0), age=np.nan).to_parquet("gaps.parquet")
    expected = analyze(Z, analysers=QUICK).metrics
    for file in ("pooled.npy", "pickled.npz", "one class.csv", "gaps.parquet"):
        found = analyze(file, embeddings="e*" if "gaps" in file else None, analysers=QUICK)
        assert (found.metrics, found.classes) == (expected, None), file
    assert "Not read from gaps.parquet: day, age." in found.notes
    assert any(note.startswith("The labels were left out") for note in found.notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": Z.T}, "at least 32 samples as rows"),
        ({"source": np.where(np.arange(200)[:, None] == 7, np.nan, Z)}, "first row 7"),
        ({"views": VIEWS[1:]}, "views: has shape"),
        ({"labels": Y[1:]}, "labels: has shape"),
        ({"labels": ["Cat.", *np.array(["cat", "dog"])[Y[1:]]]}, "has both 'Cat.' and 'cat'"),
        ({"labels": np.array(["cat", "NA"])[Y]}, "set unlabelled=NA"),
        ({"table": {"drop": "e0"}}, "does not apply to arrays"),
        ({"labels": np.arange(200)}, "may not be classes"),
        ({"analysers": {"spectrum": {"both_layers": True}}}, "applies only to a trial"),
        ({"analysers": {"eta2": {}}}, "eta2: it needs the inputs"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        analyze(**{"source": Z} | arguments)


def test_the_command_reports_a_collapse_with_the_users_text_as_text(tmp_path):
    np.savez("<b>.npz", z=np.zeros((64, 4)), **{"<script>\x1b": Y})
    printed = CliRunner().invoke(app, ["analyze", "<b>.npz"], catch_exceptions=False).output
    page = (tmp_path / "<b>.npz.html").read_text()
    assert "warning: these embeddings have collapsed to a point" in printed
    assert not re.search(r"<script|<b>|\x1b", page)
    assert ('id="collapse"' in page, "data:image/svg+xml" in page) == (True, True)
    figures = (base64.b64decode(one).decode() for one in re.findall(r'base64,([^"]+)', page))
    assert [("Decay of" in one, "mathdefault" in one) for one in figures][-1] == (True, False)
    for line in ("analyze <b>.npz -a spectrum", "analyse <b>.npz spectrum"):
        words = f"{line} --set spectrum.samples=32 --json".split()
        sections = json.loads(CliRunner().invoke(app, words).stdout)["sections"]
        assert [section["samples"] for section in sections] == [32]
    assert CliRunner().invoke(app, ["analyze", "<b>.npz", "-o", "<b>.npz"]).exit_code == 2
