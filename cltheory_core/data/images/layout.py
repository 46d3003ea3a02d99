"""What the folders around images say: their classes, and which are held out."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from cltheory_core.data.arrays import FIFTH_HELD_OUT, Array, check_split_sizes, held_out_fifth
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.problems import refusal, some

_IMAGE = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|p[bgpn]m|avif)$", re.IGNORECASE)
_UNREAD_IMAGE = re.compile(r"\.(hei[cf]|jp2|jxl|svg|dcm|dng|cr2|nef|exr|tga)$", re.IGNORECASE)
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_TRAIN, _HELD_OUT = ("train", "training"), ("test", "testing", "val", "valid", "validation")

_LIKE_TRAIN, _LIKE_HELD_OUT = (
    re.compile(rf"(?<![a-z])({'|'.join(words)})(set|data)?(?![a-z])", re.IGNORECASE)
    for words in (_TRAIN, (*_HELD_OUT, "eval", "dev", "unlabell?ed"))
)
_MOST_SPLITS = 4

_Tree: TypeAlias = dict[str, str]
"""Each file's path below some folder, by its whole path."""


class Layout(NamedTuple):
    files: list[str]
    labels: Array
    """All 0 if there are no classes."""
    held_out: Array
    class_names: list[str]
    notes: list[str]


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that systems leave behind."""
    return name.startswith(".") or name.lower() in _LITTER


def arrange(paths: Iterable[str], options: ReadingOptions) -> Layout:
    """Paths are relative, with `/` between their parts. The order that they come in is lost."""
    tree, notes = _images(paths)
    train, test, unused = _splits(_unwrapped(tree), options.held_out)
    notes += [f"The folder {name} was passed over." for name in unused]
    classes = _classes(train or tree, confirmed=options.task is not None)
    files = [file for members in classes.values() for file in members]
    labels = [label for label, members in enumerate(classes.values()) for _ in members]
    names = list(classes) if len(classes) > 1 else []
    if nested := [name for name in names if len(_unwrapped(classes[name])) > 1]:
        notes.append(f"The folders within a class were taken as one, in {some(nested)}.")
    if test:
        held_out = np.arange(len(files) + len(test)) >= len(files)
        files, labels = [*files, *test], labels + _labels_among(names, test)
    else:
        held_out = held_out_fifth(len(files))
        notes.append(FIFTH_HELD_OUT)
    if not names:
        if options.task:
            raise refusal("task", "there are no classes", "give each class a folder")
        notes.append("The images are unlabelled, since they are not in two or more class folders.")
    check_split_sizes("file", int((~held_out).sum()), int(held_out.sum()))
    return Layout(files, np.array(labels, np.int64), held_out, names, notes)


def _images(paths: Iterable[str]) -> tuple[_Tree, list[str]]:
    spelt = {p: unicodedata.normalize("NFC", p) for p in paths}  # A Mac parts an é in two.
    wanted = [
        p for p in sorted(spelt, key=spelt.__getitem__) if not any(map(is_litter, p.split("/")))
    ]
    if unread := [path for path in wanted if _UNREAD_IMAGE.search(path)]:
        raise refusal(unread[0], "is in a format that is not read", "convert it to PNG or JPEG")
    tree = {path: spelt[path] for path in wanted if _IMAGE.search(path)}
    others = [path for path in wanted if path not in tree]
    if not tree:
        fix = "give it files such as cat/1.png; upload a table or an array as it is, without a zip"
        raise refusal("file", f"holds no images, but {some(others) or 'nothing'}", fix)
    return tree, [f"Files that are not images were passed over: {some(others)}."] if others else []


def _by_folder(tree: _Tree) -> dict[str, _Tree]:
    """Those that lie in none come under ""."""
    folders: dict[str, _Tree] = defaultdict(dict)
    for path, rest in tree.items():
        folder, slash, below = rest.partition("/")
        folders[folder if slash else ""][path] = below if slash else rest
    return dict(folders)


def _unwrapped(tree: _Tree) -> dict[str, _Tree]:
    """As `_by_folder`, below any folders that hold it all."""
    while len(folders := _by_folder(tree)) == 1 and "" not in folders:
        (tree,) = folders.values()
    return folders


def _splits(folders: dict[str, _Tree], chosen: str | None) -> tuple[_Tree, _Tree, list[str]]:
    """Training files, held-out files and other folders. All are empty if there is no such split."""
    train = [name for name in folders if name.lower() in _TRAIN]
    tests = [name for name in folders if name.lower() in _HELD_OUT]
    if chosen is None and not (train and tests):  # A class may be called train.
        return {}, {}, []
    if "" in folders:
        raise refusal(
            next(iter(folders[""])), "lies beside the splits' folders", "move it into one"
        )
    others = [name for name in folders if name not in train[:1]]
    if len(train) != 1 or chosen not in (None, *others):
        cause = (
            f"needs one folder train and one {chosen or tests[0]}, and there are {some([*folders])}"
        )
        raise refusal("held_out", cause, "rename them")
    if chosen is None:
        # ImageNet's test images have no classes, and so its val is the one to hold out.
        labelled = [name for name in tests if len(_by_folder(folders[name])) > 1] or tests
        if len(labelled) > 1 or len(others) > len(tests):
            cause = f"beside {train[0]} there are the folders {some(others)}"
            fix = f"name the one to hold out, as in held_out={labelled[0]}; the rest go unused"
            raise refusal("held_out", cause, fix)
        (chosen,) = labelled
    return folders[train[0]], folders[chosen], [name for name in others if name != chosen]


def _classes(tree: _Tree, *, confirmed: bool) -> dict[str, _Tree]:
    """In sorted order: by value, if all their names are numbers."""
    folders = _unwrapped(tree)
    if len(folders) > 1 and "" in folders:
        fix = "move it into its class's folder, or remove it"
        raise refusal(next(iter(folders[""])), "lies beside the classes' folders", fix)
    if len(folders) > 1 and not confirmed and (sign := _sign_of_splits(folders)):
        cause = f"the folders {some([*folders])} {sign}"
        fix = "if they are splits, call them train and test; if classes, set task=classification"
        raise refusal("file", cause, fix)
    names = sorted(folders)
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    return {name: folders[name] for name in names}


def _sign_of_splits(folders: dict[str, _Tree]) -> str | None:
    """Taken for classes, splits would have a probe tell training images from test images."""
    inner = [set(_unwrapped(members)) - {""} for members in folders.values()]
    if len(shared := set.intersection(*inner)) > 1:
        return f"each hold {some(sorted(shared))}"
    named = all(any(map(like.search, folders)) for like in (_LIKE_TRAIN, _LIKE_HELD_OUT))
    return "are named like splits" if named and len(folders) <= _MOST_SPLITS else None


def _labels_among(classes: Sequence[str], test: _Tree) -> list[int]:
    numbers = {name: number for number, name in enumerate(classes)}
    while len(folders := _by_folder(test)) == 1 and folders.keys().isdisjoint(["", *classes]):
        (test,) = folders.values()
    if not classes and len(folders) == 1:
        return [0] * len(test)
    for name, members in folders.items():
        if name not in numbers:
            cause = f"is in no folder of a training class ({some(classes) or 'there are none'})"
            raise refusal(next(iter(members)), cause, "give both splits the same class folders")
    return [numbers[rest.partition("/")[0]] for rest in test.values()]
