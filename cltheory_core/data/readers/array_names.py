"""Which arrays of a file are its samples and labels, going by the names that the field uses."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cltheory_core.problems import refusal

_KINDS = {
    "x": "x|z|data|images?|imgs?|inputs?|samples|features?|feats?|embeddings?",
    "y": "y|labels?|targets?",
}
_SPLITS = {
    "train": "train(ing)?|trn?",
    "test": "test(ing)?|te|tst",
    "validation": "val(id)?|validation|dev|eval",
}


def usual_roles(names: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """The array for each of x_train, x_test, y_train and y_test that has one. Names are lower case.

    Those `given` stand. The test split is held out, unless only the validation split has labels.
    """
    found = defaultdict[tuple[str, str], list[str]](list)
    for name in names:
        if name not in given.values() and (place := _place(name)):
            found[place].append(name)
    train = "train" if ("x", "train") in found else ""
    splits = [split for split in ("test", "validation") if ("x", split) in found]
    held_out = next((split for split in splits if ("y", split) in found), (*splits, "test")[0])
    roles = dict(given)
    for kind in _KINDS:
        for role, split in ((f"{kind}_train", train), (f"{kind}_test", held_out)):
            candidates = found.get((kind, split)) or found.get((kind, split or "train"), [])
            if role not in roles and candidates:
                if len(candidates) > 1 and role not in candidates:
                    fix = f"name it, as in {role}={candidates[0]}"
                    raise refusal(role, f"could be {' or '.join(candidates)}", fix)
                roles[role] = role if role in candidates else candidates[0]
    return roles


def _place(name: str) -> tuple[str, str] | None:
    """Its kind and its split. Without a split, that is empty."""
    gap = r"[\W_]?"
    for kind, words in _KINDS.items():
        if re.fullmatch(words, name):
            return kind, ""
        for split, terms in _SPLITS.items():
            alone = "?" * (kind == "x")
            if re.fullmatch(
                f"({terms})({gap}set)?({gap}({words})){alone}|({words}){gap}({terms})", name
            ):
                return kind, split
    return None
