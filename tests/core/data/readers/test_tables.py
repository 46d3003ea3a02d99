import numpy as np
import pandas as pd
import pytest

from cltheory_core import InvalidInput
from cltheory_core.data.readers.load import load_dataset
from cltheory_core.data.readers.options import NO_OPTIONS
from cltheory_core.data.readers.table.cleaning import clean
from cltheory_core.data.readers.table.read import read_sheet

CLEAN = pd.DataFrame(
    {
        "town": ["Köln", "São Paulo", "Bad Ems"] * 4,
        "mass": np.arange(12) * 700.25 - 1000,
        "share": np.arange(12) % 5 / 8,
        "kind": ["cat", "dog"] * 6,
    }
)


def read_table(path):
    return pd.DataFrame(clean(read_sheet(path, None, NO_OPTIONS), NO_OPTIONS).columns)


def csv(frame=CLEAN, **options):
    return frame.to_csv(**{"index": False} | options)


def changed(column, row, value):
    frame = CLEAN.astype(object)
    frame.loc[row, column] = value
    return csv(frame)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (path := tmp_path / "data").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


GERMAN = CLEAN.assign(mass=[f"{m:,}".translate({44: ".", 46: ","}) for m in CLEAN.mass])
SAME = {
    "tabs": csv(sep="\t"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands": csv(CLEAN.assign(mass=CLEAN.mass.map("{:,}".format))),
    "german thousands": csv(GERMAN, sep=";", decimal=","),
    "excel's hint": "sep=;\r\n" + csv(sep=";", lineterminator="\r\n"),
    "bom": csv().encode("utf-8-sig"),
    "utf-16": csv(sep="\t").encode("utf-16"),
    "windows": csv().encode("cp1252"),
    "invisible": csv().replace("ö", "o\u0308", 1).replace(" ", "\u00a0", 1),
    "titles": "Pets, 2024\nSource: us,,,\n\n" + csv(),
    "blank rows": csv().replace("\n", "\n,,,\n\n", 3),
    "margins": "".join(f",{line},\n" for line in csv().splitlines()),
    "units": csv().replace("\n", "\n,kg,[%],\n", 1),
    "file names": csv(CLEAN.assign(file_name=[f"{n}.png" for n in range(12)])),
    "padded": csv().replace(",", " , "),
    "index": csv(index=True),
    "shuffled index": csv(CLEAN.set_axis(np.arange(12) * 5 % 12), index=True),
    "joined frames": csv(CLEAN.set_axis([*range(6)] * 2), index=True),
    "index twice": csv(CLEAN.reset_index(names="Unnamed: 0"), index=True),
    "ids last": csv(CLEAN.assign(ID=[f"s{n}" for n in range(12)])),
    "r": csv(index=True, index_label=False, sep="\t"),
    "parquet": CLEAN.to_parquet(),
    "parquet's own": CLEAN.astype({"town": "category", "mass": "float32"})
    .set_axis(list("abcdefghijkl"))
    .to_parquet(),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_table_saved_another_way_is_the_same_table(variant, saved):
    pd.testing.assert_frame_equal(read_table(saved(SAME[variant])), CLEAN)


SMALL = {
    "3\n1\n2\n": [[3], [1], [2]],
    "label\ncat\ndog\ncat\n": [["cat"], ["dog"], ["cat"]],
    "red fox\nowl\nred fox\n": [["red fox"], ["owl"], ["red fox"]],
    "0,1\n0.5,2\n": [[0.5, 2]],
    "# a b\n1e-1 2\n3 4\n": [[0.1, 2], [3, 4]],
    "a;b;0,5\na;c;1,5\n": [["a", "b", 0.5], ["a", "c", 1.5]],
    "a;b\n1.234;0,5\n": [[1234, 0.5]],
    "a,b\n1.234,TRUE\n2,false\n": [[1.234, 1], [2, 0]],
}


@pytest.mark.parametrize("content", SMALL)
def test_no_row_is_lost_to_a_header_and_no_header_becomes_a_row(content, saved):
    assert read_table(saved(content)).to_numpy().tolist() == SMALL[content]


def test_a_parquet_column_of_vectors_is_a_column_for_each_coordinate(saved):
    vectors = np.arange(6).reshape(3, 2) / 4
    found = read_table(saved(pd.DataFrame({"z": list(vectors)}).to_parquet()))
    assert (list(found), found.to_numpy().tolist()) == (["z[0]", "z[1]"], vectors.tolist())


REFUSED = {
    "mass: line 5 holds nothing, and so lacks a value": changed("mass", 3, ""),
    "mass: line 2 holds 'NA'": changed("mass", 0, "NA"),
    "mass: row 4 holds nothing": CLEAN.assign(mass=CLEAN.mass.drop(3)).to_parquet(),
    "share: line 4 holds '1/2', among numbers": changed("share", 2, "1/2"),
    "share: line 4 holds '0,25', among numbers with a decimal point": changed("share", 2, "0,25"),
    "too big for float32": changed("mass", 1, "1e39"),
    "line 14 holds 'Total', so is no sample": csv() + "Total,1,2,cat\n",
    "line 15 holds 'mean'": csv(
        pd.concat([CLEAN[["mass"]], CLEAN[["mass"]].describe()]), index=True
    ),
    "column 1: has no name": csv().replace("town", "", 1),
    "holds fractions or repeats": csv(CLEAN.iloc[:, 1:], sep=";").replace(";kind", ""),
    "kind: line 4 holds 'NA'": csv(CLEAN.assign(kind=["TRUE", "FALSE", "NA"] * 4)),
    "column 2: line 1 holds nothing": "Köln,,,cat\n" + csv(header=False),
    "such as '01-Feb-24'": csv(CLEAN.assign(day=["01-Feb-24", "May 7, 2024"] * 6)),
    "code: line 2 holds 'x', among numbers": "code\nx\nx\n" + "1\n2\n" * 6,
    "line 14 has 2 cells": csv() + "Köln,1\n",
    "line 4 cannot be split": csv().replace("0.25,cat", '0.25,"cat', 1),
    "line 1 has 2 names": "a,b\n1,5,2,5\n3,5,4,5\n",
    "holds both 'Cat' and 'cat'": changed("kind", 0, "Cat"),
    "numbers with units, such as '0%'": csv(CLEAN.assign(share=[f"{n}%" for n in range(12)])),
    "type timestamp": CLEAN.assign(day=pd.Timestamp(0)).to_parquet(),
    "12 different texts": csv(CLEAN.assign(remark=list("abcdefghijkl"))),
    "line 2 holds 'kg', among numbers; remove that row if it gives units": csv()
    .replace("\n", "\n,kg,0,\n", 1)
    .replace("\n,", "\nKöln,")
    .replace("0,\n", "0,cat\n"),
    "is the name of 2 columns": csv().replace("share", "mass"),
    "not a whole Parquet file": CLEAN.to_parquet()[:-9],
    "nothing is ever unpickled": b"\x80\x04K\x01.",
    "has no rows of data": "a,b\n",
    "is empty": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_table_is_refused_with_its_place_and_cause(message, saved):
    with pytest.raises(InvalidInput, match=message):
        load_dataset(saved(REFUSED[message]))


def lines(pattern):
    return "".join(pattern.format(n) + "\n" for n in (3, 1, 4, 0, 5, 9, 2, 6, 8, 7))


DOUBTS = [
    ("a;b\n" + lines("1.234;{}"), "decimal", {"point": 1.234, "comma": 1234}),
    (lines("7,{}"), "decimal", {"point": 7, "comma": 7.9}),
    ("400,410,420,430,440,450\n" + lines("5,3,{},1,2,2"), "header", {True: 9, False: 450}),
    ("2021;2022\n" + lines("5;{}"), "header", {True: 9, False: 2022}),
    ("40,3,17\n" + lines("0.5,0.1{},0.2"), "header", {True: 0.5, False: 40}),
]


@pytest.mark.parametrize(("content", "option", "largest"), DOUBTS, ids=[d[0][:9] for d in DOUBTS])
def test_a_doubt_is_refused_until_an_option_settles_it(content, option, largest, saved):
    with pytest.raises(InvalidInput, match=f"set {option}="):
        load_dataset(saved(content))
    for value, expected in largest.items():
        arrays = load_dataset(saved(content), **{option: value})
        x = np.concatenate([arrays.x_train, arrays.x_test])
        assert (x if option == "header" else x[:, 0]).max() == pytest.approx(expected)


def test_categories_become_columns_and_the_answer_says_so(saved):
    arrays = load_dataset(saved(csv(index=True)), target="Kind", drop="share")
    x, y = np.concatenate([arrays.x_train, arrays.x_test]), [*arrays.y_train, *arrays.y_test]
    order = x[:, 3].argsort()
    assert x[order, :3].argmax(1).tolist() == [1, 2, 0] * 4
    assert (x[:, :3].sum(1) == 1).all()
    assert [arrays.class_names[y[row]] for row in order] == list(CLEAN.kind)
    assert "town became one column for each of Bad Ems, Köln, São Paulo" in " ".join(arrays.notes)


def test_categories_that_are_equal_as_numbers_stay_apart(saved):
    path = saved(csv(CLEAN.assign(kind=["1.1", "1.10", "01.1"] * 4)))
    assert load_dataset(path, target="kind", categorical="kind").info.classes == 3


TARGETS = {
    "fractions": (np.arange(60) % 3 / 2, None),
    "codes": (np.arange(60) % 12, 12),
    "signs": (np.arange(60) % 2 * 2 - 1, 2),
    "counts": (np.arange(60) ** 2 // 100, None),
}


@pytest.mark.parametrize(("y", "classes"), TARGETS.values(), ids=TARGETS)
def test_a_target_is_classes_or_a_number_by_its_values(y, classes, saved):
    arrays = load_dataset(
        saved(csv(pd.DataFrame({"x": y + 0.25, "z": np.arange(60) / 2, "y": y}))), target="y"
    )
    assert (arrays.info.classes, arrays.info.regression) == (classes, classes is None)
    named = np.array(arrays.class_names, float)[arrays.y_train] if classes else arrays.y_train
    assert (named == arrays.x_train[:, 0] - 0.25).all()
    assert arrays.y_train.dtype == (np.int64 if classes else np.float32)


def test_grades_may_be_classes_or_a_number_so_the_user_says_which(saved):
    path = saved(csv(CLEAN.assign(grade=[3, 4, 5, 8] * 3)))
    with pytest.raises(InvalidInput, match="may be classes or amounts"):
        load_dataset(path, target="grade")
    assert load_dataset(path, target="grade", task="classification").info.classes == 4
    assert load_dataset(path, target="grade", task="regression").info.regression
    with pytest.raises(InvalidInput, match=r"did you mean grade\?"):
        load_dataset(path, target="grades")


def test_a_table_cannot_unpack_past_the_limit(saved):
    repeated = pd.DataFrame({"a": pd.Categorical(["x" * 5000] * 100)}).to_parquet()
    for content in (repeated, pd.DataFrame({"a": [0] * 10**5}).to_parquet(), "1,1,1\n" * 5000):
        with pytest.raises(InvalidInput, match=r"unpacks to .* over the limit of 50,000"):
            load_dataset(saved(content), max_bytes=50_000)


def test_the_notes_and_the_manual_give_the_order_of_a_networks_inputs(tmp_path):
    CLEAN.to_csv(path := tmp_path / "table.csv", index=False)
    data = load_dataset(path, target="kind")
    assert any("town=Köln, town=São Paulo, mass, share." in note for note in data.notes)
    inputs = CLEAN.drop(columns="kind")
    columns = [pd.get_dummies(inputs[[name]]) for name in inputs]
    by_the_manual = pd.concat(columns, axis=1).to_numpy("float32")
    assert sorted(by_the_manual.tolist()) == sorted([*data.x_train.tolist(), *data.x_test.tolist()])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["€", "É", "½", "µm", "“q”", "l\u2019été"])
def test_a_lone_word_in_a_short_file_is_read_as_it_was_written(word, encoding, saved):
    content = f"a,kind\n0.5,{word}\n1.5,cat\n".encode(encoding)
    assert read_table(saved(content)).kind.tolist() == [word, "cat"]


def test_an_empty_target_is_called_empty(saved):
    for content in (csv(CLEAN.assign(y="")), CLEAN.assign(y=np.nan).to_parquet()):
        with pytest.raises(InvalidInput, match="the column y is empty in every row"):
            load_dataset(saved(content), target="y")
        assert load_dataset(saved(content), drop="y").info == load_dataset(saved(csv())).info


def test_a_refusal_stays_short_whatever_a_cell_holds(saved):
    remarks = [f"{letter} word" * 300 for letter in "abcdefghijkl"]
    for content, options in ((CLEAN.assign(remark=remarks), {}), (CLEAN, {"target": "x" * 2000})):
        with pytest.raises(InvalidInput) as refused:
            load_dataset(saved(csv(content)), **options)
        assert len(str(refused.value)) < 250


@pytest.mark.parametrize(("shape", "axes"), [("8x8x3", (0, 1, 2, 3)), ("3x8x8", (0, 3, 1, 2))])
def test_a_table_of_pixels_can_be_declared_as_images(shape, axes, saved, images, npz):
    x, y = images["x_train"], images["y_train"]
    rows, expected = x.transpose(axes).reshape(len(x), -1), load_dataset(npz(x=x, y=y)).info
    path = saved(csv(pd.DataFrame(rows).add_prefix("pixel").assign(label=y)))
    assert load_dataset(path, target="label", image_shape=shape).info == expected
    assert load_dataset(npz(x=rows, y=y), image_shape=shape).info == expected
    with pytest.raises(InvalidInput, match="a row of 192 numbers, and a sample has 193"):
        load_dataset(path, image_shape=shape)
