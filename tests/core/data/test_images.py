import hashlib
import io
import itertools
import json
import re
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from cltheory_core import InvalidInput, configure
from cltheory_core.data.images import streaming
from cltheory_core.data.images.in_memory import decode_all
from cltheory_core.data.readers.load import load_dataset
from cltheory_core.training.snapshot import Snapshot
from cltheory_core.training.trainer import PackTrainer
from tests.core.simulated_gpu import simulated_gpu
from tests.draws import seeded

CPU = torch.device("cpu")
QUARTERS = np.array([[[255, 0, 0], [0, 153, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
PIXELS = QUARTERS.repeat(8, 0).repeat(16, 1)
PICTURE = Image.fromarray(PIXELS)
GREY = np.asarray(PICTURE.convert("L"))


def encoded(image=PICTURE, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(kind, **options):
    (exif := Image.Exif())[0x0112] = 6
    return encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), kind, exif=exif, **options)


def picture_of(name):
    """Each name has another."""
    pixels = np.frombuffer(hashlib.sha384(name.encode()).digest(), np.uint8)
    return encoded(Image.fromarray(pixels.reshape(4, 4, 3)))


def filled(*folders, content=None, each=5):
    names = (f"{folder}{n}.png" for folder in folders for n in range(each))
    return {name: content or picture_of(name) for name in names}


def decoded(*contents, side=None):
    return decode_all([*map(str, range(len(contents)))], lambda n: contents[int(n)], side, None)


@pytest.fixture
def zipped(tmp_path):
    def save(files, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(path := tmp_path / "data", "w", method) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path

    return save


CLEAR = (PIXELS == 255).all(-1, keepdims=True)
EXACT = {"quality": 100, "subsampling": 0}
ALIKE = {
    "palette": encoded(PICTURE.quantize(4), "GIF"),
    "alpha": encoded(Image.fromarray(np.dstack([PIXELS * ~CLEAR, 255 * ~CLEAR]).astype("B"))),
    "clear colour": encoded(Image.fromarray(PIXELS * ~CLEAR), transparency=(0, 0, 0)),
    "cmyk": encoded(PICTURE.convert("CMYK"), "JPEG", **EXACT),
    "turned jpeg": turned("JPEG", **EXACT),
    "turned png": turned("PNG"),
    "turned tiff": turned("TIFF"),
    "turned webp": turned("WEBP", lossless=True),
}


@pytest.mark.parametrize("variant", ALIKE)
def test_an_image_saved_another_way_has_the_same_pixels(variant):
    x, _ = decoded(encoded(), ALIKE[variant])
    assert x.shape == (2, 16, 32, 3)
    assert np.abs(x.astype(int) - PIXELS).max() <= 2


@pytest.mark.parametrize(("kind", "order"), [("PNG", "<"), ("TIFF", ">"), ("PPM", "<")])
def test_sixteen_bits_keep_their_depth_unless_others_have_eight(kind, order):
    deep = encoded(Image.fromarray((GREY.astype(int) * 257 - 3).astype(f"{order}u2")), kind)
    np.testing.assert_allclose(decoded(deep)[0][0, ..., 0], GREY / 255 - 3 / 65535, atol=1e-6)
    for other, channels in ((PICTURE.convert("L"), 1), (PICTURE.convert("L").convert("RGB"), 3)):
        mixed, _ = decoded(deep, encoded(other))
        assert mixed.shape[-1] == channels
        assert (mixed == GREY[..., None]).all()


def test_sixteen_bits_may_count_from_white_or_have_a_clear_level():
    levels = GREY.astype("u2") * 257
    inverted = encoded(Image.fromarray(65535 - levels), "TIFF", tiffinfo={262: 0})
    clear = encoded(Image.fromarray(np.where(GREY == 255, 7, levels)), transparency=7)
    assert np.abs(decoded(inverted, clear)[0][..., 0] - GREY / 255).max() < 1e-6


def test_mixed_sizes_are_cut_to_their_centres_and_never_squeezed():
    framed = np.pad(np.full((40, 60, 3), 200, np.uint8), ((0, 0), (30, 30), (0, 0)))
    files = encoded(Image.fromarray(framed)), encoded(Image.new("RGB", (10, 12), (200,) * 3))
    for asked, side in ((None, 10), (20, 20)):
        x, notes = decoded(*files, side=asked)
        assert (x.shape, set(x.flat)) == ((2, side, side, 3), {200})
        assert f"central {side}x{side} pixels" in notes[-1]


LITTER = dict.fromkeys(
    ["__MACOSX/a/._0.png", ".DS_Store", "a/._1.png", "a/Thumbs.db", "a.txt"], "x"
)
LISTED = "id,label\n" + "".join(f"{x}{n}.png,{'ab'[n % 2]}\n" for x in ("", "x") for n in range(5))
LAYOUTS = {
    "flat": (filled("", each=10), (), 2),
    "one folder": (filled("photos/", each=10), (), 2),
    "classes": (filled("b/", "a/") | LITTER, ("a", "b"), 2),
    "wrapped": (filled("x/y/a/", "x/y/b/deeper/") | LITTER, ("a", "b"), 2),
    "windows": (filled("a\\", "é\\"), ("a", "é"), 2),
    "numbers": (filled("10/", "9/"), ("9", "10"), 2),
    "a class called train": (filled("train/", "bus/"), ("bus", "train"), 2),
    "splits": (filled("x/Train/a/", "x/Train/b/", "x/val/b/"), ("a", "b"), 5),
    "unlabelled splits": (filled("train/images/", "test/"), (), 5),
    "imagenet": (filled("train/a/", "train/b/", "val/a/", "val/b/", "test/"), ("a", "b"), 10),
    "a test without classes": (filled("train/a/", "train/b/", "test/", "val/x/"), ("a", "b"), 2),
    "unlabelled beside classes": (filled("a/", "b/", "Unlabeled/"), ("a", "b"), 2),
    "unlabelled beside train": (filled("train/a/", "train/b/", "unlabeled/"), ("a", "b"), 2),
    "unlabelled in train": (
        filled("train/a/", "train/b/", "train/unsup/", "val/a/"),
        ("a", "b"),
        5,
    ),
    "stl-10": (filled("train/a/", "train/b/", "test/a/", "unlabeled_images/"), ("a", "b"), 5),
    "named at length": (
        filled("train/a/", "train/b/", "train/unlabeled_pool/", "val/a/"),
        ("a", "b"),
        5,
    ),
    "labelled and not": (filled("labeled/a/", "labeled/b/", "train_unlabeled/"), ("a", "b"), 2),
    "a table beside": (
        filled("images/") | filled("images/x") | {"train.csv": LISTED},
        ("a", "b"),
        2,
    ),
    "a list beside": (
        filled("", "x") | {"l.txt": LISTED[9:].replace(",a", " 0").replace(",b", " 1")},
        ("0", "1"),
        2,
    ),
    "one class and unlabelled": (filled("a/", "unlabelled/"), (), 2),
}


@pytest.mark.parametrize(("files", "classes", "held_out"), LAYOUTS.values(), ids=LAYOUTS)
def test_folders_give_the_classes_and_the_split(files, classes, held_out, zipped):
    arrays = load_dataset(zipped(files))
    assert (arrays.class_names, arrays.info.classes) == (classes, len(classes) or None)
    assert arrays.info.held_out_size == held_out


def test_folders_that_may_be_splits_are_classes_if_the_user_says_so(zipped):
    path = zipped(filled("toy_train/red/", "toy_train/blue/", "test_tube/"))
    arrays = load_dataset(path, task="classification")
    assert arrays.class_names == ("test_tube", "toy_train")
    assert "The folders within a class were taken as one, in toy_train." in arrays.notes


def classes_by_image(data, files):
    """Of each file, None if it is unlabelled, and whether it is held out."""
    found = {
        x.tobytes(): (data.class_names[y] if y >= 0 else None, held_out)
        for held_out, split in enumerate([(data.x_train, data.y_train), (data.x_test, data.y_test)])
        for x, y in zip(*split, strict=True)
    }
    return [found.get(decoded(content)[0].tobytes()) for content in files.values()]


def test_the_table_of_a_published_layout_gives_its_held_out_images_their_classes(zipped):
    val = filled("t/val/images/val_", each=6)
    files = filled("t/train/n0/images/", "t/train/n1/images/", "t/test/images/test_") | val
    files["t/wnids.txt"] = "n0\nn1\n"
    tables = {
        "t/val/val_annotations.txt": [f"val_{n}.png\tn{n // 4}\t0\t1\t7\t7" for n in range(6)],
        "t/LOC_val_solution.csv": ["ImageId,String", *(f"val_{n},n{n // 4} 1 2" for n in range(6))],
    }
    for name, lines in tables.items():
        for options in ({}, {"held_out": "val"}):
            data = load_dataset(zipped(files | {name: "\n".join(lines)}), **options)
            assert classes_by_image(data, val) == [("n0", True)] * 4 + [("n1", True)] * 2
            assert (data.info.train_size, data.info.held_out_size) == (10, 6)
    with pytest.raises(InvalidInput, match=r"in val have no classes; .* or leave held_out out"):
        load_dataset(zipped(files), held_out="val")


def test_each_splits_table_labels_its_own_images_and_a_submission_labels_none(zipped):
    def table(shift, column="label"):
        return f"id,{column}\n" + "".join(f"{n},{'ab'[(n + shift) % 2]}\n" for n in range(12))

    train, test = filled("train/", each=12), filled("test/", each=12)
    data = load_dataset(zipped(train | test | {"train.csv": table(0), "test/meta.csv": table(1)}))
    assert classes_by_image(data, train) == [("a", False), ("b", False)] * 6
    assert classes_by_image(data, test) == [("b", True), ("a", True)] * 6
    path = zipped(
        train | test | {"train.csv": table(0, "breed"), "sample_submission.csv": table(1)}
    )
    assert "For classes from train.csv, set target=COLUMN." in load_dataset(path).notes
    data = load_dataset(path, target="breed")
    assert [name for name, _ in classes_by_image(data, train)] == ["a", "b"] * 6
    assert classes_by_image(data, test) == [None] * 12


def test_a_parquet_file_of_images_is_read_with_the_classes_that_it_declares(tmp_path):
    files = filled("", each=12)
    table = pa.table(
        {
            "img": [{"bytes": content, "path": name} for name, content in files.items()],
            "fine_label": [0, 2, 2, 0, 2, -1] * 2,
            "caption": ["a", None] * 6,
        }
    )
    declared = {"fine_label": {"_type": "ClassLabel", "names": ["ant", "bee", "cow"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": declared}})}
    pq.write_table(table.replace_schema_metadata(metadata), path := tmp_path / "data")
    data = load_dataset(path)
    names = [name for name, _ in classes_by_image(data, files)]
    assert names == ["ant", "cow", "cow", "ant", "cow", None] * 2
    assert "Columns that were not read: caption." in data.notes


TWO = filled("a/", "b/")
REFUSED = {
    r"a/9.png: is damaged.*\nb/9.jpg: is damaged": TWO | {"a/9.png": "", "b/9.jpg": "<html>"},
    "a/cut.png: is damaged": TWO | {"a/cut.png": encoded()[:-40]},
    "x.heic: is in a format that is not read": TWO | {"a/x.heic": ""},
    "signed or 32-bit": TWO | {"a/x.tif": encoded(PICTURE.convert("I"), "TIFF")},
    "leaves the archive": TWO | {"a/../../x.png": encoded()},
    "/x.png: has a path": TWO | {"/x.png": encoded()},
    "x.png: lies beside the classes' folders": TWO | {"x.png": encoded()},
    "test/B/0.png: is in no folder of a training": filled("train/a/", "train/b/", "test/B/"),
    "the folder test may be no class": filled("a/", "b/", "test/"),
    "the folder val2017 may be no class": filled("a/", "b/", "val2017/"),
    "set target=label for the table's": filled("part1/", "part2/x") | {"meta.csv": LISTED},
    "the folder images may be no class": filled("images/", "masks/"),
    "since 9 samples repeat others": filled("a/", "b/", content=encoded()),
    "held_out=test": filled("train/", "test/", "val/"),
    "if they are splits": filled("fit/a/", "fit/b/", "eval/a/", "eval/b/"),
    "each hold a, b": filled("x/x/a/", "x/x/b/", "y/y/a/", "y/y/b/"),
    "train2017, val2017 are named like splits": filled("train2017/", "val2017/"),
    "holds no images, but t.csv": {"t.csv": "1,2"},
    "save the sheet as CSV": {"xl/workbook.xml": ""},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_zip_is_refused_with_the_file_at_fault(message, zipped):
    with pytest.raises(InvalidInput, match=message):
        load_dataset(zipped(REFUSED[message]))


def test_a_zip_cannot_expand_past_the_limit(zipped):
    def blank(side):
        return encoded(Image.new("L", (side, side)))

    for message, files in {
        "unpacks to": TWO | {"padding": bytes(10**5)},
        "decodes to 100,000 bytes": filled("a/", "b/", content=blank(100)),
        "a/big.png: is over the limit of 12,500 pixels": TWO | {"a/big.png": blank(300)},
    }.items():
        with pytest.raises(InvalidInput, match=message):
            load_dataset(zipped(files), max_bytes=50_000)


@pytest.mark.parametrize(("name", "encoding"), [("€", "utf-8"), ("猫", "utf-8"), ("Köln", "cp437")])
def test_a_name_in_a_zip_that_does_not_say_its_encoding_is_read(name, encoding, zipped):
    raw = name.encode(encoding)
    stand_in = "~" * len(raw)
    path = zipped(filled("A/", f"{stand_in}/"), zipfile.ZIP_STORED)
    path.write_bytes(re.sub(stand_in.encode() + rb"(?=/\d\.png)", raw, path.read_bytes()))
    assert load_dataset(path).class_names == ("A", name)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_of_another_method_reads_the_same_unless_it_understates_a_size(method, zipped):
    expected = load_dataset(zipped(TWO)).info
    path = zipped(TWO, method)
    assert load_dataset(path).info == expected
    with zipfile.ZipFile(path, "a", method) as archive:
        archive.writestr("a/bomb.png", bytes(10**6))
        archive.getinfo("a/bomb.png").file_size = 100
    with pytest.raises(InvalidInput, match=r"bomb\.png: unpacks to more than the zip says"):
        load_dataset(path)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("compress_type", 98, "unusual method"), ("flag_bits", 1, "needs a password")],
)
def test_a_zip_that_cannot_be_unpacked_says_why(field, value, message, zipped):
    with zipfile.ZipFile(path := zipped(TWO), "a") as archive:
        archive.writestr("a/odd.png", encoded())
        setattr(archive.getinfo("a/odd.png"), field, value)
    with pytest.raises(InvalidInput, match=message):
        load_dataset(path)


@pytest.fixture
def files(images):
    pairs = enumerate(zip(images["x_train"][:60], images["y_train"], strict=False))
    return {f"{'rgb'[y]}/{n}.png": encoded(Image.fromarray(x)) for n, (x, y) in pairs}


@pytest.fixture
def folder(files, tmp_path):
    for name, content in files.items():
        (path := tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "folder"


def trial(content, **parameters):
    small = {"dataset": "a", "N": 8, "d": 4, "cnn.width": 2, "steps": 9}
    return configure(small | parameters, datasets={"a": content})


@pytest.mark.parametrize("unseen", ["", "1"])
def test_a_folder_streams_just_what_its_zip_holds(unseen, folder, files, zipped):
    def drawn(path):
        source = trial(load_dataset(path), unseen_classes=unseen).dataset.open(CPU)
        splits = ["train", "held_out", "validation", "test", *(["unseen"] if unseen else [])]
        chunks = [list(source.chunks(split, 20, 7, seeded())) for split in splits]
        return source.moments, chunks, list(itertools.islice(source.batches(8, seeded()), 14))

    torch.testing.assert_close(drawn(folder), drawn(zipped(files)), rtol=1e-6, atol=0)


def test_copies_and_unlabelled_images_are_the_same_in_a_folder_and_its_zip(folder, files, zipped):
    def drawn(data):
        source = trial(data).dataset.open(CPU)
        splits = ("train", "labelled", "validation", "test")
        return source.moments, [next(source.chunks(split, 999, 999, seeded())) for split in splits]

    more = {f"{name}.again.png": content for name, content in files.items()}
    more |= {f"unlabeled/{n}.bmp": encoded(Image.open(folder / n), "BMP") for n in files}
    for name, content in more.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    data = load_dataset(folder)
    _, (train, labelled, *halves) = found = drawn(data)
    torch.testing.assert_close(found, drawn(load_dataset(zipped(files | more))), rtol=1e-6, atol=0)
    assert (data.info.classes, data.info.unlabelled, data.info.held_out_size) == (3, 48, 24)
    assert (len(train.x), train.y, len(labelled.x)) == (144, None, 96)
    assert sum(len(split.x.unique(dim=0)) for split in (train, *halves)) == 60


def test_labels_follow_their_images(folder):
    data = load_dataset(folder)
    x, y = next(trial(data).dataset.open(CPU).batches(48, seeded()))
    assert [data.class_names[label] for label in y] == ["rgb"[c] for c in x.mean((2, 3)).argmax(1)]


def test_a_streamed_trial_resumes_exactly_on_another_device(folder):
    configs = [trial(load_dataset(folder))]
    with simulated_gpu() as device:
        whole, resumed = (PackTrainer(configs, [], device) for _ in range(2))
        steps = whole.run()
        while whole.step < 7:  # Into its second epoch.
            next(steps)
        resumed.restore([Snapshot.from_bytes(whole.snapshot(0).to_bytes())])
        list(steps), list(resumed.run())
    assert whole.members[0].measurements == resumed.members[0].measurements != []


def test_skipped_batches_are_not_decoded(folder, monkeypatch):
    source, decode, read = trial(load_dataset(folder)).dataset.open(CPU), streaming.decode, []
    monkeypatch.setattr(streaming, "decode", lambda *given: read.append(1) or decode(*given))
    last = next(source.batches(8, seeded(), done=11))
    assert len(read) == 8
    assert torch.equal(last.x, next(itertools.islice(source.batches(8, seeded()), 11, None)).x)


def test_a_file_that_has_changed_or_gone_is_named_and_a_new_one_is_not_used(folder):
    data, victim = load_dataset(folder), sorted(folder.glob("r/*"))[-1]

    def count():
        source = trial(data).dataset.open(CPU)
        return sum(
            len(x) for s in ("train", "held_out") for x, _ in source.chunks(s, 99, 9, seeded())
        )

    (folder / "r" / "new.png").write_bytes(encoded())
    assert count() == 60
    (folder / "r" / "new.png").replace(victim)
    with pytest.raises(OSError, match=f"r/{victim.name} has changed since"):
        count()
    assert load_dataset(folder).info.digest != data.info.digest
    victim.unlink()
    with pytest.raises(OSError, match=f"r/{victim.name} has gone since"):
        count()


def test_links_are_followed_but_not_in_circles(folder, tmp_path):
    (subset := tmp_path / "subset").mkdir()
    for name in "rg":
        (subset / name).symlink_to(folder / name)
    assert load_dataset(subset).class_names == ("g", "r")
    (folder / "r" / "loop").symlink_to(subset)
    with pytest.raises(InvalidInput, match="r/loop/: is a link to a folder that holds it"):
        load_dataset(subset)
