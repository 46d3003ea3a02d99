"""Which arrays of a file are its samples and labels, going by the names that the field uses."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cltheory_core.data.splitting import Array
from cltheory_core.problems import refusal, suggest

_KINDS = {
    "x": "x|z|data|images?|imgs?|inputs?|samples|features?|feats?|embeddings?",
    "y": "y|labels?|targets?",
    "x2": "x2",
}
_SPLITS = {
    "train": "train(ing)?|trn?",
    "test": "test(ing)?|te|tst",
    "validation": "val(id)?|validation|dev|eval",
}


def usual_roles(names: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """The array for each role that has one, such as x_train or y_test. Names are lower case.

    Those `given` stand. The test split is held out, unless only the validation split has labels.
    """
    found = defaultdict[tuple[str, str], list[str]](list)
    for name in names:
        if name not in given.values() and (place := _place(name)):
            found[place].append(name)
    train = "train" if ("x", "train") in found else ""
    splits = [split for split in ("test", "validation") if ("x", split) in found]
    held_out = next((split for split in splits if ("y", split) in found), (*splits, "test")[0])
    splits_of = {"train": train, "test": held_out}
    for role, name in given.items():
        if place := _place(name):  # Its partner is of the same split.
            splits_of[role.partition("_")[2]] = place[1]
    usual = {
        f"{kind}_{part}": found.get((kind, split)) or found.get((kind, split or "train"), [])
        for kind in _KINDS
        for part, split in splits_of.items()
    }
    if any(usual[role] and not _place(name) for role, name in given.items()):
        # What goes with the array that it replaces need not go with this one.
        doubted = {"x_test", "y_test"} if {"x_test", "y_test"} & given.keys() else ()
        usual |= {
            role: [] for role in (*doubted, *(role.replace("train", "test") for role in given))
        }
    roles = dict(given)
    for role, candidates in usual.items():
        if role not in roles and (
            candidates := [one for one in candidates if one not in roles.values()]
        ):
            if len(candidates) > 1 and role not in candidates:
                fix = f"name it, as in {role}={candidates[0]}"
                raise refusal(role, f"could be {' or '.join(candidates)}", fix)
            roles[role] = role if role in candidates else candidates[0]
    return roles


def held_out_rows(splits: Array, chosen: str | None) -> tuple[Array, Array, str] | None:
    """If a column gives each row's split: the rows in use, those held out, and their split."""
    if splits.dtype != object or len(names := {*splits}) > len(_SPLITS):
        return None
    kinds = {
        kind: name
        for name in names
        for kind, terms in _SPLITS.items()
        if re.fullmatch(terms, name, re.IGNORECASE)
    }
    if len(kinds) < max(len(names), 2) or "train" not in kinds:
        return None
    if (chosen := chosen or kinds.get("test") or kinds["validation"]) not in names - {
        kinds["train"]
    }:
        raise refusal(
            "held_out", f"no split to hold out is called {chosen!r}", suggest(chosen, names)
        )
    return (splits == chosen) | (splits == kinds["train"]), splits == chosen, chosen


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
