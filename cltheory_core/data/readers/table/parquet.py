"""The cells of a Parquet file."""

import json
from collections.abc import Iterator
from os import PathLike

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from cltheory_core.data.readers.table.sheet import Sheet, column_names, tidied
from cltheory_core.problems import check_size, refusal, unreadable

_SMALLER = "use fewer rows or columns"


def read_sheet(path: str | PathLike[str], max_bytes: int | None) -> Sheet:
    with unreadable("file", "is not a whole Parquet file", "write it again, and send all of it"):
        table = _read(path, max_bytes)
        described = table.schema.pandas_metadata or {}
        index = [name for name in described.get("index_columns", ()) if isinstance(name, str)]
        named = zip(table.column_names, table.columns, strict=True)
        flat = [one for name, column in named for one in _flat(name, column)]
        class_names = _class_names(table.schema)
    if not table.num_rows:
        raise refusal("file", "has no rows of data", "give it a row for each sample")
    names = column_names([name for name, _ in flat])
    columns = {name: cells for name, (_, cells) in zip(names, flat, strict=True)}
    return Sheet(columns, index=index, class_names=class_names)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """As Hugging Face's `datasets` records them."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {
        column: [*map(str, feature["names"])]
        for column, feature in features.items()
        if isinstance(feature, dict)
        and feature.get("_type") == "ClassLabel"
        and feature.get("names")
    }


def _read(path: str | PathLike[str], max_bytes: int | None) -> pa.Table:
    """Its size is judged before anything is unpacked, and again before repeated text is."""
    metadata = pq.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    size = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
    check_size("unpacks to", size, max_bytes, _SMALLER)
    texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    with pq.ParquetFile(path, read_dictionary=texts, page_checksum_verification=True) as file:
        table = file.read()
    for chunk in (chunk for column in table.columns for chunk in column.chunks):
        if types.is_dictionary(chunk.type) and _is_text(chunk.type.value_type):
            size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
    check_size("unpacks to", size, max_bytes, _SMALLER)
    return table


def _is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_number(kind: pa.DataType) -> bool:
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
    return any(test(kind) for test in tests)


def _flat(name: str, column: pa.ChunkedArray) -> Iterator[tuple[str, pa.Array]]:
    """A column of vectors becomes one for each coordinate. Other types stay, to be dropped."""
    kind = column.type.value_type if types.is_dictionary(column.type) else column.type
    if _is_text(kind) or (types.is_integer(kind) and _is_beyond_floats(column.cast(kind))):
        text = column.cast(pa.large_string()).combine_chunks()
        yield name, tidied(text.fill_null(""))
    elif _is_number(kind):
        yield name, column.cast(pa.float64(), safe=False).combine_chunks()
    elif size := _vector_size(column):
        values = pc.list_flatten(column).cast(pa.float64(), safe=False).to_numpy().reshape(-1, size)
        yield from ((f"{name}[{at}]", pa.array(values[:, at])) for at in range(size))
    else:
        yield name, column


def _is_beyond_floats(column: pa.ChunkedArray) -> bool:
    """As text, such ids stay apart."""
    return any(abs(end or 0) >= 1 << 53 for end in pc.min_max(column).as_py().values())


def _vector_size(column: pa.ChunkedArray) -> int | None:
    lists = types.is_list, types.is_large_list, types.is_fixed_size_list
    if not (any(test(column.type) for test in lists) and _is_number(column.type.value_type)):
        return None
    sizes = pc.list_value_length(column).unique().to_pylist()
    return sizes[0] if len(sizes) == 1 else None
