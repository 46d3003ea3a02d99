"""A table with a column of image files, as Hugging Face publishes data sets."""

from pyarrow import DataType, types

from cltheory_core.data.arrays import Arrays
from cltheory_core.data.images.in_memory import decode_all
from cltheory_core.data.readers.labels import Labels
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.table.cleaning import clean
from cltheory_core.data.readers.table.features import labels_of, split_of
from cltheory_core.data.readers.table.sheet import Sheet, holds_text
from cltheory_core.problems import refusal, some


def image_column(sheet: Sheet, options: ReadingOptions) -> str | None:
    dropped = {sheet.find("drop", name) for name in options.drop}
    found = [n for n, cells in sheet.columns.items() if n not in dropped and _is_file(cells.type)]
    if len(found) > 1:
        cause = f"the columns {some(found)} all hold files"
        raise refusal("file", cause, f"keep one, as with drop={found[-1]}")
    return found[0] if found else None


def read_column(sheet: Sheet, name: str, max_bytes: int | None, options: ReadingOptions) -> Arrays:
    def content(place: str) -> bytes:
        cell = sheet.columns[name][rows[place]].as_py()
        if not isinstance(file := cell["bytes"] if isinstance(cell, dict) else cell, bytes):
            raise refusal(
                place, "holds no image's content", "embed the images, or zip their folder"
            )
        return file

    what = "a table of images"
    options.allow_only(
        what, "target", "task", "unlabelled", "drop", "categorical", "image_size", "held_out"
    )
    declared = [*sheet.class_names] if len(sheet.class_names) == 1 else [None]
    target = options.target or sheet.usual_target() or declared[0]
    target = target and sheet.find("target", target)
    dropped = {sheet.find("drop", column) for column in options.drop}
    target = None if target in dropped and not options.target else target
    texts = {
        n: c for n, c in sheet.columns.items() if holds_text(c) and n not in {target, *dropped}
    }
    split = split_of({n: c.to_numpy(zero_copy_only=False) for n, c in texts.items()}, options)
    labels = Labels(None, [], ["It is unlabelled. To predict a column, set target=NAME."])
    if target:
        others = tuple(column for column in sheet.columns if column != target)
        own = options.model_copy(update={"target": target, "drop": others, "index": False})
        labels = labels_of(sheet, clean(sheet, own), own)
    elif options.task or options.unlabelled:
        raise refusal("target", "is missing", "name the column to predict, as in target=NAME")
    rows = {f"{name}, {sheet.place(row)}": row for row in range(len(sheet.columns[name]))}
    x, notes = decode_all([*rows], content, options.image_size, max_bytes)
    notes = [f"The images are the column {name}.", *labels.notes, *notes]
    if unread := [column for column in sheet.columns if column not in (name, target, split.column)]:
        notes.append(f"Columns that were not read: {some(unread, 20)}.")
    return split.of(x, labels.y).described(notes, labels.class_names)


def _is_file(kind: DataType) -> bool:
    if types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return bool(types.is_binary(kind) or types.is_large_binary(kind))
