"""From labels as users have them, to classes from 0 or to numbers to predict."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cltheory_core.data.readers.conversion import as_samples
from cltheory_core.data.splitting import NO_LABEL, Array
from cltheory_core.problems import list_choices, refusal, some

USUAL_TARGETS = ("labels", "label", "class", "target")
UNKNOWN = ["na", "n/a", "nan", "null", "<na>", "#n/a", "?"]
"""In lower case, what stands for a value that is missing."""
UNLABELLED = re.compile(
    r"(.*[\W_])?(unlabell?ed|unsup(ervised)?|unannotated|no.?labels?)([\W_\d].*|images|data)?", re.I
)
NEGATIVE_MARKS = ("-1", "-100", "-999")
"""scikit-learn's, PyTorch's, and the statisticians'."""
NO_MARK = "none"
_CLASS_OR_MARK = ("na", "none", "unknown", "missing", "-")
_HIGH_MARKS, _MOST_BEFORE_A_HIGH_MARK = (99, 255, 999, 9999, 65535), 90


class Labels(NamedTuple):
    y: Array | None
    class_names: list[str]
    notes: list[str]


def as_column(field: str, y: Array, count: int) -> Array:
    """One value for each sample. One-hot rows give the place of their 1."""
    if (
        y.ndim == 2
        and y.shape[1] > 1
        and y.dtype.kind in "buif"
        and np.isin(y, (0, 1)).all()
        and (y.sum(axis=1) == 1).all()
    ):
        y = y.argmax(axis=1)
    if y.dtype.kind not in "buifUSO":
        raise refusal(field, f"holds {y.dtype} values", "use numbers or strings")
    if y.shape not in ((count,), (count, 1)):
        fix = f"give one value for each of the {count:,} samples"
        raise refusal(field, f"has shape {y.shape}", fix)
    return y.reshape(count)


def as_classes(
    field: str, y: Array, mark: str | None, held_out: Array, *, confirmed: bool = False
) -> Labels:
    """Renumbered from 0 in sorted order. NaN is no label."""
    known = ~np.isnan(y) if y.dtype.kind == "f" else np.ones(len(y), bool)
    values, own = np.unique(_plain(field, y[known]), return_inverse=True)
    (places := np.full(len(y), len(values)))[known] = own
    names = [*map(str, values), *[""] * (not known.all())]
    return numbered(field, places, names, mark, held_out, confirmed=confirmed)


def numbered(
    field: str,
    places: Array,
    names: Sequence[str],
    mark: str | None,
    held_out: Array | None = None,
    *,
    confirmed: bool = False,
) -> Labels:
    """From each sample's place among the `names`. Fewer than two classes are no labels.

    An empty name is no label, and `mark` is the user's word on what else is none. `held_out` marks
    the samples that the user holds out. If `confirmed`, a word that may be a class is one.
    """
    written = [name for name in names if name.strip()]
    if mark is None:
        scored = [] if held_out is None else [names[place] for place in np.unique(places[held_out])]
        marks = _marks(field, written, scored, confirmed)
    else:
        marks = [name for name in written if mark != NO_MARK and name.lower() == mark.lower()]
        if not marks and mark != NO_MARK and len(written) == len(names):  # Or a gap replaced it.
            fix = f"{list_choices(names)}, or {NO_MARK}"
            raise refusal("unlabelled", f"no sample has the label {mark!r}", fix)
    is_class = np.array([bool(name.strip()) and name not in marks for name in names])
    classes = list(itertools.compress(names, is_class))
    notes = [f"In {field}, {name!r} marks a sample without a label." for name in marks]
    if len(classes) < 2:
        has = f"only the class {some(classes)}" if classes else "no class"
        return Labels(None, [], [*notes, f"The samples are unlabelled, since {field} has {has}."])
    return Labels(np.where(is_class, is_class.cumsum() - 1, NO_LABEL)[places], classes, notes)


def _marks(field: str, names: Sequence[str], scored: Sequence[str], confirmed: bool) -> list[str]:
    """The labels that are no classes. `scored` are those of the user's own held-out samples."""
    marks = [n for n in names if n.lower() in UNKNOWN[1:] or UNLABELLED.fullmatch(n)]
    doubtful = [] if confirmed else [name for name in names if name.lower() in _CLASS_OR_MARK]
    others = {*names} - {*marks}
    if len(negative := [name for name in others if re.fullmatch(r"-\d+", name)]) == 1:
        signs = others <= {"-1", "0", "1"} and (not scored or "-1" in scored)
        if negative[0] in NEGATIVE_MARKS and not signs:
            marks += negative
        elif others != {negative[0], negative[0][1:]}:
            doubtful += negative
    if 2 < len(others) < _MOST_BEFORE_A_HIGH_MARK and all(name.isdecimal() for name in others):
        *_, before, last = sorted(map(int, others))
        doubtful += [str(last)] * (last in _HIGH_MARKS and before <= len(others))
    for name in doubtful:
        cause = f"holds {name!r}, which may be a class, or mark samples that lack one"
        written = name.capitalize() if name == NO_MARK else name
        fix = f"set unlabelled={written} for a mark, or unlabelled={NO_MARK} for a class"
        raise refusal(field, cause, fix)
    return marks


def _plain(field: str, y: Array) -> Array:
    if y.dtype.kind in "USO":
        return np.char.decode(y, "utf-8", "backslashreplace") if y.dtype.kind == "S" else y
    if y.dtype.kind in "bui" or (y.dtype.kind == "f" and np.isfinite(y).all() and not any(y % 1)):
        return y.astype(np.int64)
    fix = "use whole numbers or strings; for numbers to predict, set task=regression"
    raise refusal(field, "is not a column of classes", fix)


def as_targets(field: str, y: Array, mark: str | None) -> Labels:
    """Numbers to predict."""
    if mark is not None:
        raise refusal("unlabelled", "applies only to classes", "remove it, and any such samples")
    targets = as_samples(field, y[:, None])[:, 0]
    if targets.min() == targets.max():
        raise refusal(field, f"is always {targets[0]:g}", "give a target that varies")
    return Labels(targets, [], [])
