"""What the folders around images say: their classes, and which are held out."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from cltheory_core.data.arrays import Array
from cltheory_core.data.images.annotations import Annotations
from cltheory_core.data.readers.labels import NO_MARK, UNLABELLED, numbered
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.problems import refusal, some

_IMAGE = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|p[bgpn]m|avif)$", re.IGNORECASE)
_UNREAD_IMAGE = re.compile(r"\.(hei[cf]|jp2|jxl|svg|dcm|dng|cr2|nef|exr|tga)$", re.IGNORECASE)
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_TRAIN, _HELD_OUT = ("train", "training"), ("test", "testing", "val", "valid", "validation")

_LIKE_TRAIN, _LIKE_HELD_OUT = (
    re.compile(rf"(?<![a-z])({'|'.join(words)})(set|data)?(?![a-z])", re.IGNORECASE)
    for words in (_TRAIN, (*_HELD_OUT, "eval", "dev"))
)
_MOST_SPLITS = 4
_NO_CLASS = re.compile(
    rf"({'|'.join(_HELD_OUT)}|eval)[\W_]?(\d+|images|imgs|set|data)?"
    "|images|imgs|masks|labels|annotations|thumbnails|unsorted",
    re.IGNORECASE,
)

_Tree: TypeAlias = dict[str, str]
"""Each file's path below some folder, by its whole path."""


class Layout(NamedTuple):
    files: list[str]
    labels: Array
    """All 0 if there are no classes."""
    held_out: Array
    """Those that the user holds out."""
    class_names: list[str]
    notes: list[str]


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that systems leave behind."""
    return name.startswith(".") or name.lower() in _LITTER


def arrange(
    paths: Iterable[str], content: Callable[[str], bytes], options: ReadingOptions
) -> Layout:
    """Paths are relative, with `/` between their parts. The order that they come in is lost."""
    tree, others = _images(paths)
    tables, notes = Annotations(others, tree, content), list[str]()
    tree, spare = _without_unlabelled(tree, options.unlabelled)
    train, beside = _splits(_unwrapped(tree), options.held_out)
    train, more = _without_unlabelled(train, options.unlabelled)
    classes = _classes(train, tables, options)
    test = _held_out(beside, classes, tables, options, notes)
    if nested := [name for name, members in classes.items() if len(_unwrapped(members)) > 1]:
        notes.append(f"The folders within a class were taken as one, in {some(nested)}.")
    named = {file: name for name, members in classes.items() for file in members}
    named |= dict.fromkeys(spare + more, "") | test
    held_out = np.arange(len(named)) >= len(named) - len(test)
    places = {name: place for place, name in enumerate(dict.fromkeys([*classes, *named.values()]))}
    own = np.array([places[name] for name in named.values()])
    labels, names, said = numbered(
        "the classes", own, [*places], options.unlabelled, held_out, confirmed=bool(options.task)
    )
    if options.target and not tables.used:
        cause = f"no table in it names the images, and has a column {options.target!r}"
        raise refusal("target", cause, "remove it, if the folders are the classes")
    notes += tables.notes()
    if labels is not None:
        notes += said
    elif options.task:
        raise refusal("task", "there are no classes", "give each class a folder")
    else:
        notes.append("The images are unlabelled, since they are not in two or more class folders.")
        notes += [f"For classes from {path}, set target=COLUMN." for path in tables.unused[:1]]
    if passed_over := [path for path in others if path not in tables.used]:
        notes.insert(0, f"Files that are not images were passed over: {some(passed_over)}.")
    labels = np.zeros(len(named), np.int64) if labels is None else labels
    return Layout([*named], labels, held_out, names, notes)


def _images(paths: Iterable[str]) -> tuple[_Tree, list[str]]:
    """And the other files."""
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
    return tree, others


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


def _without_unlabelled(tree: _Tree, mark: str | None) -> tuple[_Tree, list[str]]:
    """And the files of any outermost folder that is named as having no class."""
    folders = _unwrapped(tree)
    marked = [
        n for n in folders if (UNLABELLED.fullmatch(n) if mark is None else n == mark != NO_MARK)
    ]
    if len(marked) == len(folders):
        return tree, []
    spare = dict.fromkeys(file for name in marked for file in folders[name])
    return {path: rest for path, rest in tree.items() if path not in spare}, [*spare]


def _splits(folders: dict[str, _Tree], chosen: str | None) -> tuple[_Tree, dict[str, _Tree]]:
    """The training files, and the folders beside theirs."""
    train = [name for name in folders if name.lower() in _TRAIN]
    tests = [name for name in folders if name.lower() in _HELD_OUT]
    if chosen is None and not (train and tests):  # A class may be called train.
        within = ((name, *file) for name, members in folders.items() for file in members.items())
        return {path: f"{name}/{rest}".removeprefix("/") for name, path, rest in within}, {}
    if "" in folders:
        raise refusal(
            next(iter(folders[""])), "lies beside the splits' folders", "move it into one"
        )
    others = {name: members for name, members in folders.items() if name not in train[:1]}
    if len(train) != 1 or chosen not in (None, *others):
        cause = (
            f"needs one folder train and one {chosen or tests[0]}, and there are {some([*folders])}"
        )
        raise refusal("held_out", cause, "rename them")
    return folders[train[0]], others


def _classes(tree: _Tree, tables: Annotations, options: ReadingOptions) -> dict[str, _Tree]:
    """In sorted order: by value, if all their names are numbers. Files of no class are under ""."""
    folders = _unwrapped(tree)
    if (options.target or len(folders) == 1) and (
        listed := tables.classes_of(tree, options.target)
    ):
        folders = defaultdict(dict)
        for path in tree:
            folders[listed.get(path, "")][path] = path.rpartition("/")[2]
        if not options.task and 2 * len(folders) > max(len(tree), 20):
            cause = f"{some([*tables.used])} has {len(folders):,} labels for {len(tree):,} images"
            raise refusal("file", cause, "if they are classes, set task=classification")
    elif len(folders) > 1:
        if "" in folders:
            fix = "move it into its class's folder, or remove it"
            raise refusal(next(iter(folders[""])), "lies beside the classes' folders", fix)
        if not options.task:
            _check_are_classes(folders)
            _check_no_table_differs(folders, tables)
    names = sorted(folders)
    if all(re.fullmatch(r"-?\d{0,18}", name) and name != "-" for name in names):
        names.sort(key=lambda name: int(name or 0))
    return {name: folders[name] for name in names}


def _check_are_classes(folders: dict[str, _Tree]) -> None:
    if sign := _sign_of_splits(folders):
        fix = "if they are splits, call them train and test; if classes, set task=classification"
        raise refusal("file", f"the folders {some([*folders])} {sign}", fix)
    for name in (name for name in folders if _NO_CLASS.fullmatch(name)):
        fix = "remove it, or move the classes into train/; if it is one, set task=classification"
        raise refusal("file", f"the folder {name} may be no class", fix)


def _check_no_table_differs(folders: dict[str, _Tree], tables: Annotations) -> None:
    """Folders may be only the parts of a download."""
    within = {file: name for name, members in folders.items() for file in members}
    pairs = {(within[file], label) for file, label in tables.classes_of(within, None).items()}
    for path, column in tables.used.items():
        if len(pairs) > len({folder for folder, _ in pairs}):
            cause = f"{path} gives the images other classes than their folders do"
            fix = f"set target={column} for the table's, or task=classification for the folders'"
            raise refusal("file", cause, fix)
    tables.used.clear()


def _sign_of_splits(folders: dict[str, _Tree]) -> str | None:
    """Taken for classes, splits would have a probe tell training images from test images."""
    inner = [set(_unwrapped(members)) - {""} for members in folders.values()]
    if len(shared := set.intersection(*inner)) > 1:
        return f"each hold {some(sorted(shared))}"
    named = all(any(map(like.search, folders)) for like in (_LIKE_TRAIN, _LIKE_HELD_OUT))
    return "are named like splits" if named and len(folders) <= _MOST_SPLITS else None


def _held_out(
    folders: dict[str, _Tree],
    classes: Collection[str],
    tables: Annotations,
    options: ReadingOptions,
    notes: list[str],
) -> dict[str, str]:
    """The class of each held-out file. ImageNet's test images have none, so its val is taken."""
    chosen = options.held_out
    tests = [chosen] if chosen else [name for name in folders if name.lower() in _HELD_OUT]
    found = {
        name: _classes_within(folders[name], classes, tables, options.target) for name in tests
    }
    usable = [name for name in tests if found[name]]
    if chosen and not usable:
        fix = "sort its images into the class folders of train, or leave held_out out"
        raise refusal("held_out", f"the images in {chosen} have no classes", fix)
    if not chosen and usable and (len(usable) > 1 or len(folders) > len(tests)):
        cause = f"beside the training images there are the folders {some([*folders])}"
        fix = f"name the one to hold out, as in held_out={usable[0]}; the rest go unused"
        raise refusal("held_out", cause, fix)
    for name in (name for name in folders if name not in usable):
        why = ", since its images have no classes" if name in tests else ""
        notes.append(f"The folder {name} was passed over{why}.")
    return found[usable[0]] if usable else {}


def _classes_within(
    test: _Tree, classes: Collection[str], tables: Annotations, target: str | None
) -> dict[str, str]:
    """Empty if training has classes, and these files have none."""
    folded = {name.casefold() for name in ("", *classes)}
    while len(folders := _by_folder(test)) == 1 and folded.isdisjoint(map(str.casefold, folders)):
        (test,) = folders.values()
    if len(classes) == 1 and len(folders) == 1:
        return dict.fromkeys(test, next(iter(classes)))
    if "" in folders or target:
        listed = tables.classes_of(test, target, classes)
        if listed or len(folders) == 1:
            return {path: listed.get(path, "") for path in test} if listed else {}
    for name, members in folders.items():
        if not (name and name in classes):
            known = some([*classes]) if len(classes) > 1 else "there are none"
            cause = f"is in no folder of a training class ({known})"
            raise refusal(next(iter(members)), cause, "give both splits the same class folders")
    return {path: rest.partition("/")[0] for path, rest in test.items()}
