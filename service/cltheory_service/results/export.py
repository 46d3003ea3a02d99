"""Results as files."""

import contextlib
import itertools
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Literal

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from cltheory_service.results.labels import as_text
from cltheory_service.results.outcome import Outcome

_ROWS_AT_A_TIME, _CHUNK_BYTES = 2000, 1 << 16
_INFINITY = object()  # JSON holds it as the text "inf".
_ARROW = {
    "Int64": pa.int64(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "bool": pa.bool_(),
    "boolean": pa.bool_(),
    "str": pa.large_string(),
}


def table(outcomes: Iterable[Outcome], file_format: Literal["csv", "parquet"]) -> Iterator[bytes]:
    """A row for each trial, in bounded memory. Any fault is raised before the first byte.

    The last row may bring a new column, so the rows wait in a temporary file until all are known.
    """
    with contextlib.ExitStack() as cleanup:
        spool = cleanup.enter_context(tempfile.TemporaryFile("w+"))
        dtypes = _spool(outcomes, spool)
        file = cleanup.enter_context(tempfile.TemporaryFile())
        if file_format == "csv":
            file.write(pd.DataFrame(columns=[*map(as_text, dtypes)]).to_csv(index=False).encode())
            for frame in _frames(spool, dtypes, as_text):
                file.write(frame.to_csv(index=False, header=False).encode())
        else:
            _write_parquet(_frames(spool, dtypes, lambda value: value), dtypes, file)
        return chunks(file, cleanup.pop_all())


def _spool(outcomes: Iterable[Outcome], spool: IO[str]) -> dict[str, str]:
    """Gives each column's type. Whole numbers stay whole where some trials lack the value."""
    kinds: dict[str, Counter[object]] = {
        n: Counter() for n in ("trial_id", "sweep_id", "state", "seed")
    }
    for outcome in outcomes:
        row = outcome.as_row()
        spool.write(json.dumps(row) + "\n")
        for name, value in row.items():
            kind = _INFINITY if value == "inf" else type(value)
            kinds.setdefault(name, Counter()).update([] if value is None else [kind])

    def dtype(seen: Counter[object]) -> str:
        gaps = seen.total() < kinds["trial_id"].total()
        if seen.keys() <= {int}:
            return "Int64" if gaps else "int64"
        if seen.keys() == {bool}:
            return "boolean" if gaps else "bool"
        if seen.keys() == {list}:
            return "object"
        return "float64" if seen.keys() <= {int, float, _INFINITY} else "str"

    texts = dict.fromkeys(("trial_id", "sweep_id", "state"), "str")
    return {name: dtype(seen) for name, seen in kinds.items()} | texts


def _frames(
    spool: IO[str], dtypes: Mapping[str, str], cell: Callable[[object], object]
) -> Iterator[pd.DataFrame]:
    spool.seek(0)
    while rows := [json.loads(line) for line in itertools.islice(spool, _ROWS_AT_A_TIME)]:
        yield _frame(rows, dtypes, cell)


def _frame(
    rows: Sequence[Mapping[str, object]],
    dtypes: Mapping[str, str],
    cell: Callable[[object], object],
) -> pd.DataFrame:
    def column(name: str) -> pd.Series:
        values = [row.get(name) for row in rows]
        if dtypes[name] == "str":  # A plug-in's option may be a number or a word.
            return pd.Series([v if v is None else cell(str(v)) for v in values], dtype="object")
        return pd.Series([*map(cell, values)], dtype=dtypes[name])

    return pd.DataFrame({name: column(name) for name in dtypes})


def _write_parquet(
    frames: Iterable[pd.DataFrame], dtypes: Mapping[str, str], file: IO[bytes]
) -> None:
    types = pa.schema({name: _ARROW.get(t, pa.list_(pa.int64())) for name, t in dtypes.items()})
    # From an empty frame, pandas' own note of which columns are whole numbers with gaps.
    schema = pa.Table.from_pandas(_frame([], dtypes, str), types, preserve_index=False).schema
    with parquet.ParquetWriter(file, schema) as writer:
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))


def chunks(file: IO[bytes], cleanup: contextlib.ExitStack) -> Iterator[bytes]:
    with cleanup:
        file.seek(0)
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
