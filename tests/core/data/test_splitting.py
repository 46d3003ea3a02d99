"""What is held out is never trained on, and a score on it means what it says."""

import numpy as np
import pandas as pd
import pytest
import torch

from cltheory_core import InvalidInput, analyze, configure, load_dataset, train
from cltheory_core.data.splitting import held_out_fifth
from tests.draws import seeded

RANDOM = np.random.default_rng(0)
Y = np.arange(600) % 3
X = (RANDOM.normal(size=(600, 8)) + 10 * RANDOM.normal(size=(3, 8))[Y]).astype("float32")
PROBES = {"probe": {}, "linear_probe": {}}


def rows(x):
    return {row.tobytes() for row in x + 0}


def trained(data, analysers=PROBES, **parameters):
    small = {"dataset": "a", "encoder": "linear", "d": 4, "N": 16, "steps": 2}
    return train([configure(small | parameters, datasets={"a": data})], analysers=analysers)[0]


@pytest.fixture
def table(tmp_path):
    def save(x, y, suffix="csv"):
        frame = pd.DataFrame(x).add_prefix("e").assign(label=y)
        getattr(frame, f"to_{suffix}")(path := tmp_path / f"table.{suffix}", index=False)
        return path

    return save


def test_repeated_rows_with_random_labels_score_at_chance(npz, table):
    x, y = RANDOM.normal(size=(400, 8)).repeat(5, 0), RANDOM.integers(4, size=400).repeat(5)
    x[:, 0] = np.where(np.arange(2000) % 2, 0.0, -0.0)
    for data in (load_dataset(npz(x=x, y=y)), load_dataset(table(x, y), target="label")):
        assert (data.info.train_size, data.info.held_out_size) == (1600, 400)
        assert rows(data.x_train).isdisjoint(rows(data.x_test))
        assert any("1,600 of the 2,000 samples repeat" in note for note in data.notes)
    assert trained(data).metrics["knn_accuracy"] < 0.4
    assert analyze(x, labels=y, analysers=PROBES).metrics["knn_accuracy"] < 0.4


def test_data_without_repeats_keeps_the_split_that_it_always_had(npz):
    data, held_out = load_dataset(npz(x=X, y=Y)), held_out_fifth(600)
    np.testing.assert_equal((data.x_train, data.x_test), (X[~held_out], X[held_out]))


def test_a_users_own_split_keeps_what_is_held_out_and_loses_its_copies_in_training(npz):
    path = npz(x_train=X, y_train=Y, x_test=X[:99], y_test=Y[:99])
    data = load_dataset(path)
    np.testing.assert_equal((data.x_train, data.x_test), (X[99:], X[:99]))
    for notes in (data.notes, analyze(path, analysers=PROBES).notes):
        assert "99 copies of held-out samples were left out of training." in notes
    with pytest.raises(InvalidInput, match=r"leaves 0 training .* since 600 samples repeat"):
        load_dataset(path := npz(x_train=X, y_train=Y, x_test=X, y_test=Y))
    assert analyze(path, analysers=PROBES | {"spectrum": {}}).left_out.keys() == PROBES.keys()


def test_copies_of_a_held_out_sample_share_a_half_and_a_block(npz):
    config = configure({"dataset": "a"}, datasets={"a": load_dataset(npz(x=X.repeat(3, 0)))})
    source = config.dataset.open(torch.device("cpu"))
    first, second, whole = (
        next(source.chunks(split, 999, 999, seeded())).x
        for split in ("validation", "test", "held_out")
    )
    assert rows(first.numpy()).isdisjoint(rows(second.numpy()))
    assert len(first) + len(second) == len(whole) == 360
    blocks = source.blocks("held_out", 999, seeded())
    assert len(torch.cat([whole, blocks[:, None]], dim=1).unique(dim=0)) == 120


FEW = np.arange(600) < 300
WORDS = np.array(["ant", "bee", "cow"])[Y]
MARKED = {
    "-1": np.where(FEW, Y, -1),
    "-100": np.where(FEW, Y, -100),
    "nan": np.where(FEW, Y, np.nan),
    "empty": np.where(FEW, WORDS, ""),
    "?": np.where(FEW, WORDS, "?"),
    "word": np.where(FEW, WORDS, "Unlabeled"),
}


@pytest.mark.parametrize("y", MARKED.values(), ids=MARKED)
def test_a_mark_for_no_label_is_no_class_and_its_rows_train(y, npz, table):
    found = [load_dataset(table(X, y, suffix), target="label") for suffix in ("csv", "parquet")]
    for data in (load_dataset(npz(x=X, y=y)), *found):
        assert data.info == found[0].info
        assert (data.info.classes, data.info.unlabelled, data.info.held_out_size) == (3, 300, 60)
    for analysed in (
        analyze(X, labels=y, analysers=PROBES),
        analyze(table(X, y), analysers=PROBES),
    ):
        assert (analysed.classes, analysed.metrics["knn_accuracy"]) == (3, 1)


def test_probes_read_only_labelled_rows_and_a_loss_that_needs_labels_is_refused(npz):
    y = np.where(np.arange(500) < 30, Y[:500], -1)
    data = load_dataset(npz(x_train=X[:500], y_train=y, x_test=X[500:], y_test=Y[500:]))
    others = {"neural_collapse": {}, "depth_laws": {}, "clustering": {}}
    found = trained(data, PROBES | others).metrics
    assert (found["knn_accuracy"], found["linear_accuracy"], found["matched_accuracy"]) == (1, 1, 1)
    assert max(found["nc1:train"], found["compression:train"]) < 0.1
    for parameters in (
        {"objective": "supervised"},
        {"augmentation": "same_label"},
        {"unseen_classes": 1},
    ):
        with pytest.raises(InvalidInput, match="unlabelled samples"):
            trained(data, **parameters)


@pytest.mark.parametrize("labels", [[-1, 1], [-2, -1, 0], [0, 255], [3, 50, 99]], ids=str)
def test_labels_that_only_resemble_a_mark_are_classes(labels, npz):
    data = load_dataset(npz(x=X, y=np.resize(labels, 600)))
    assert (data.class_names, data.info.unlabelled) == (tuple(map(str, labels)), 0)


@pytest.mark.parametrize(
    "labels",
    [[-1, 0, 1], [-99, 0, 1], [255, 0, 1], ["NA", "EU", "SA"], ["unknown", "a", "b"]],
    ids=str,
)
def test_a_label_that_may_be_either_is_refused_until_an_option_says_which(labels, npz, table):
    y = np.array(labels)[Y]
    for path, options in (
        (npz(x=X, y=y), {}),
        (table(X, y), {"target": "label", "task": "classification"}),
    ):
        with pytest.raises(InvalidInput, match=f"unlabelled={labels[0]} .* unlabelled=none"):
            load_dataset(path, **options)
        assert load_dataset(path, unlabelled="none", **options).info.classes == 3
        assert load_dataset(path, unlabelled=labels[0], **options).info.unlabelled == 200


def test_a_number_to_predict_may_be_minus_one_and_may_not_be_missing(table):
    y = np.arange(600.0) ** 2 - 1
    assert load_dataset(table(X, y), target="label").y_train.min() == -1
    with pytest.raises(InvalidInput, match="line 302 holds nothing, and so lacks a value"):
        load_dataset(table(X, MARKED["nan"] + 0.5), target="label")


@pytest.mark.parametrize(
    ("held_out", "reason"),
    [
        (Y == 2, "200 of the 200 held-out samples are of classes that training lacks"),
        ((Y == 2) | ~FEW, "200 of the 400 held-out samples are of classes that training lacks"),
        ((Y == 2) & FEW, "all of one class"),
    ],
    ids=["all", "half", "one class"],
)
def test_an_accuracy_that_would_only_describe_the_split_is_withheld(held_out, reason, npz):
    path = npz(x_train=X[~held_out], y_train=Y[~held_out], x_test=X[held_out], y_test=Y[held_out])
    result = trained(load_dataset(path), PROBES | {"neural_collapse": {}}, objective="supervised")
    assert not {"knn_accuracy", "linear_accuracy", "classifier_error"} & result.metrics.keys()
    assert any(reason in note for note in result.notes)
    assert reason in analyze(path, analysers=PROBES | {"spectrum": {}}).left_out["probe"]


def test_one_held_out_sample_of_a_rare_class_counts_as_an_error(npz):
    y = np.where(np.arange(600) == 599, 3, Y)
    result = trained(
        load_dataset(npz(x_train=X[:500], y_train=y[:500], x_test=X[500:], y_test=y[500:]))
    )
    assert result.metrics["knn_accuracy"] == 0.99
    assert any("1 of the 100 held-out samples" in note for note in result.notes)


@pytest.mark.parametrize(("level", "error"), [(1, 1e-7), (-3e4, 2e-3), (0, 1e-16), (-2e-8, 4e-8)])
def test_standardising_makes_no_signal_of_rounding(level, error, npz):
    def norm_cv(column):
        x = np.column_stack([X, column])
        data = load_dataset(npz(x_train=x[:500], x_test=x[500:]))
        return trained(data, {"gaussianity": {}}).metrics["norm_cv"]

    rounded = level + error * (np.arange(600) % 2)
    rounded[-1] += 0.01
    assert norm_cv(rounded) == pytest.approx(norm_cv(np.zeros(600)), rel=1e-5)


def test_a_feature_in_small_units_or_on_a_large_offset_is_kept(npz):
    x = np.column_stack([X, 1e-10 * X[:, 0] ** 2, 2000 + X[:, 1] / 100])
    assert load_dataset(npz(x=x)).moments[1].min() > 0


@pytest.mark.parametrize(("mark", "classes"), [("-1", "abc"), ("unknown", "012")])
def test_the_advice_on_a_mark_among_labels_of_another_kind_works(mark, classes, table):
    path = table(X, np.where(np.arange(600) < 500, np.array([*classes])[Y], mark))
    with pytest.raises(InvalidInput, match=f"set unlabelled={mark} for a mark"):
        load_dataset(path, target="label")
    data = load_dataset(path, target="label", unlabelled=mark)
    assert (data.class_names, data.info.unlabelled) == (tuple(classes), 100)


def test_pandas_gaps_and_masked_values_are_no_labels():
    for labels in (pd.Series(WORDS, dtype="string").where(FEW), np.ma.array(Y * FEW, mask=~FEW)):
        found = analyze(X, labels=labels, analysers=PROBES)
        assert (found.classes, found.metrics["knn_accuracy"]) == (3, 1)


def test_an_array_of_unlabelled_samples_trains(npz):
    info = load_dataset(npz(x_train=X[FEW], y_train=Y[FEW], x_unlabeled=X[~FEW])).info
    assert (info.train_size, info.unlabelled, info.held_out_size) == (540, 300, 60)


def test_a_tables_own_split_is_kept_and_its_ids_hide_no_repeats(tmp_path):
    splits = np.repeat(["train", "val", "test"], [400, 100, 100])
    frame = pd.DataFrame(X[np.arange(600) % 550]).add_prefix("e").assign(fold=splits)
    frame.assign(patient_id=np.arange(600) * 7 % 601).to_csv(
        path := tmp_path / "a.csv", index=False
    )
    data = load_dataset(path)
    np.testing.assert_equal((data.x_train, data.x_test), (X[50:400], X[np.arange(500, 600) % 550]))
    np.testing.assert_equal(load_dataset(path, held_out="val").x_test, X[400:500])
