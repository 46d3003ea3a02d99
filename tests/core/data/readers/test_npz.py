import contextlib
import tracemalloc
import zipfile

import numpy as np
import pytest

from cltheory_core import InvalidInput, load_npz
from cltheory_core.data.readers.load import load_dataset
from cltheory_core.data.readers.npz import read_arrays


def each(arrays, prefix, change):
    return {name: change(a) if name.startswith(prefix) else a for name, a in arrays.items()}


def renamed(arrays, pattern, **words):
    def name(kind, split):
        return pattern.format(kind=words.get(kind, kind), split=words.get(split, split))

    return {name(*old.split("_")): array for old, array in arrays.items()}


SAME_DATA = {
    "channels first": lambda a: each(a, "x", lambda x: x.transpose(0, 3, 1, 2)),
    "wide integers": lambda a: each(a, "x", lambda x: x.astype(">i8")),
    "whole floats": lambda a: each(a, "x", lambda x: x.astype("float64")),
    "fortran order": lambda a: each(a, "x", np.asfortranarray),
    "label columns": lambda a: each(a, "y", lambda y: y[:, None]),
    "float labels": lambda a: each(a, "y", lambda y: y.astype("float32")),
    "labels from one": lambda a: each(a, "y", lambda y: y + 1),
    "text labels": lambda a: each(a, "y", lambda y: np.array(["ant", "bee", "cow"])[y]),
    "byte labels": lambda a: each(a, "y", lambda y: np.array([b"ant", b"bee", b"c\xf6w"])[y]),
    "one-hot": lambda a: each(a, "y", lambda y: np.eye(3)[y]),
    "medmnist": lambda a: (
        renamed(a, "{split}_{kind}", x="images", y="labels") | {"val_images": a["x_test"][:9]}
    ),
    "validation": lambda a: renamed(a, "{kind}-{split}", test="val"),
    "camel case": lambda a: renamed(a, "{split}{kind}", x="Data", y="Y"),
    "an unlabelled test": lambda a: (
        renamed(a, "{kind}_{split}", test="valid") | {"x_test": a["x_test"][:9]}
    ),
    "capitals": lambda a: {name.replace("x", "X"): array for name, array in a.items()},
    "extra arrays": lambda a: a | {"class_names": np.array(["a", None], dtype=object)},
}


@pytest.mark.parametrize("variant", SAME_DATA)
def test_a_file_saved_another_way_is_the_same_data(variant, npz, images):
    assert load_npz(npz(**SAME_DATA[variant](images))).info == load_npz(npz(**images)).info


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_file_zipped_again_by_another_method_is_the_same_data(method, npz, images, tmp_path):
    with (
        zipfile.ZipFile(original := npz(**images)) as source,
        zipfile.ZipFile(tmp_path / "again", "w", method) as archive,
    ):
        for name in source.namelist():
            archive.writestr(name, source.read(name))
    assert load_npz(tmp_path / "again").info == load_npz(original).info


def test_one_changed_pixel_or_label_is_other_data(npz, images):
    digests = {load_npz(npz(**images)).info.digest}
    for name in ("x_test", "y_train"):
        images[name].flat[0] ^= 1
        digests.add(load_npz(npz(**images)).info.digest)
    assert len(digests) == 3


def test_what_is_saved_loads_as_the_same_data(npz, images, tmp_path):
    arrays = load_npz(npz(**each(images, "x", lambda x: x / 255)))
    with (tmp_path / "again").open("wb") as file:
        arrays.save(file)
    assert load_npz(tmp_path / "again").info == arrays.info


def test_without_a_test_split_a_fifth_is_held_out_from_all_over(npz):
    rows = np.arange(100)
    arrays = load_npz(npz(x_train=rows[:, None], y_train=rows // 25))
    assert sorted([*arrays.x_train[:, 0], *arrays.x_test[:, 0]]) == list(rows)
    assert len(arrays.x_test) == 20
    assert set(arrays.y_test) == {0, 1, 2, 3}
    assert (arrays.y_test == arrays.x_test[:, 0] // 25).all()


def test_an_option_names_any_array_and_the_notes_name_those_that_are_not_read(npz, images):
    names = dict(zip(images, "abcd", strict=True))
    path = npz(**{names[role]: array for role, array in images.items()}, x3_train=images["x_train"])
    found = load_dataset(path, **names)
    assert found.info == load_npz(npz(**images)).info
    assert "Arrays that were not read: x3_train." in found.notes
    with pytest.raises(InvalidInput, match="y_test: there is no array 'e'"):
        load_dataset(path, **names | {"y_test": "e"})


def test_a_named_array_gets_its_own_partner_or_none(npz, images):
    other = {"x_val": images["x_test"][::-1], "y_val": images["y_test"][::-1]}
    path = npz(**images, **other, coarse=images["y_train"] // 2, far=images["x_test"])
    for named in ({"x_test": "x_val"}, {"y_test": "y_val"}):
        found = load_dataset(path, **named)
        np.testing.assert_equal((found.x_test, found.y_test), tuple(other.values()))
    for named in ({"y_train": "coarse"}, {"x_test": "far"}):
        with pytest.raises(InvalidInput, match="y_test: is missing"):
            load_dataset(path, **named)


def test_the_advice_on_a_test_split_without_labels_works(npz, images):
    del images["y_test"]
    with pytest.raises(InvalidInput, match="set drop=x_test"):
        load_dataset(npz(**images))
    assert load_dataset(npz(**images), drop="x_test").info.held_out_size == 136 // 5


@pytest.mark.parametrize("shape", [(40, 6, 1, 1), (40, 1, 6), (40, 1, 1, 6)])
def test_pooled_features_are_vectors(shape, npz):
    x = np.random.default_rng(0).normal(size=(40, 6))
    assert load_npz(npz(features=x.reshape(shape))).info == load_npz(npz(x_train=x)).info


BAD_DATA = {
    "x_train: is missing": lambda a: {"a": a["x_train"], "b": a["x_test"]},
    "set y_train=kind": lambda a: {"x_train": a["x_train"], "kind": a["y_train"]},
    "set x_test=rest": lambda a: {"x_train": a["x_train"], "rest": a["x_test"]},
    "could be images or features": lambda a: {"images": a["x_train"], "features": a["x_train"]},
    "y_test: is missing": lambda a: {k: v for k, v in a.items() if k != "y_test"},
    "y_train: has shape": lambda a: a | {"y_train": a["y_train"][1:]},
    "y_test: has shape": lambda a: a | {"y_test": np.ones((64, 3))},
    "not a column of classes": lambda a: each(a, "y", lambda y: y + 0.5),
    "x_test: has samples of shape": lambda a: a | {"x_test": a["x_test"][:, 1:]},
    "differ in pixel range": lambda a: a | {"x_test": a["x_test"] / 255},
    "without normalising": lambda a: each(a, "x", lambda x: x / 128 - 1),
    "1 channel": lambda a: each(a, "x", lambda x: x[..., [0, 1, 2, 2]]),
    "sample 1 holds NaN": lambda a: {"x_train": np.array([[1], [np.nan], [2]])},
    "not Python objects": lambda a: {"x_train": np.array([{}, {}])},
    "give each split at least": lambda a: {"x_train": np.zeros((3, 2))},
}


@pytest.mark.parametrize("message", BAD_DATA)
def test_a_bad_file_is_refused_with_its_cause(message, npz, images):
    with pytest.raises(InvalidInput, match=message):
        load_npz(npz(**BAD_DATA[message](images)))


def test_a_cut_off_or_oversized_file_is_refused(npz, images):
    path = npz(**images)
    with pytest.raises(InvalidInput, match="over the limit of 1,000"):
        load_npz(path, max_bytes=1000)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InvalidInput, match=r"not a whole \.npz"):
        load_npz(path)


def test_a_file_with_a_damaged_byte_is_refused_or_reads_the_same(npz):
    path = npz(x_train=np.arange(40).reshape(20, 2))
    content, digest = path.read_bytes(), load_npz(path).info.digest
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :])
        with contextlib.suppress(InvalidInput):
            assert load_npz(path).info.digest == digest


def test_labels_are_numbers_to_predict_only_when_asked(npz):
    path = npz(x_train=np.arange(20)[:, None], y_train=np.arange(20) * 3)
    classes, numbers = load_dataset(path), load_dataset(path, task="regression")
    assert (classes.info.classes, classes.info.regression) == (20, False)
    assert (numbers.info.classes, numbers.info.regression) == (None, True)
    assert numbers.y_test.dtype == np.float32
    assert (numbers.y_test == 3 * numbers.x_test[:, 0]).all()


def test_an_npy_is_unlabelled_samples_and_is_never_unpickled(npz, images, tmp_path):
    np.save(path := tmp_path / "x.npy", images["x_train"])
    assert load_dataset(path).info == load_npz(npz(x_train=images["x_train"])).info
    np.testing.assert_equal(read_arrays(path), {"x": images["x_train"]})
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InvalidInput, match="goes on after its first array"):
        load_dataset(path)
    np.save(path, np.array([{}, {}]))
    with pytest.raises(InvalidInput, match="not Python objects"):
        load_dataset(path)


def test_a_bzip2_member_that_understates_its_size_is_never_inflated_whole(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "bomb", "w", zipfile.ZIP_BZIP2) as archive:
        with archive.open("x_train.npy", "w") as file:
            file.writelines([bytes(10**6)] * 200)
        archive.getinfo("x_train.npy").file_size = 100
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match="unpacks to more than the zip says"):
            load_npz(path)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()
