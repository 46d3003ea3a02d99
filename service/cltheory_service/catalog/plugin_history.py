"""The home's record of every plug-in that it has seen, so that their results outlive them."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import TypeAdapter

from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.plugins.stored_metrics import Trace, known_traces, remember
from cltheory_service.claims.base import registered_claims
from cltheory_service.results.filters import stored_parameter_types

logger = logging.getLogger(__name__)

_TRACES = TypeAdapter(dict[str, Trace])
_FILE, _adoption = "plugins.json", threading.Lock()


def recall_plugins(home: Path) -> None:
    """Load the plug-ins, and bring the record up to date. Trouble with it stops nothing."""
    registered_claims()  # They have the first right to their names.
    file = home / _FILE
    try:
        earlier = _TRACES.validate_json(file.read_bytes()) if file.exists() else {}
    except (OSError, ValueError) as error:
        logger.warning("%s cannot be read; delete it to start anew", file, extra={"error": error})
        remember({})
        return
    if (traces := remember(earlier)) != earlier:
        _write(file, traces)


@contextlib.contextmanager
def adopting(home: Path, offered: Mapping[str, Trace]) -> Iterator[None]:
    """Know another home's plug-ins too, and for good unless the block raises.

    They only add: whatever this home means by a name stays as it is.
    """
    if not offered:
        yield
        return
    with _adoption:
        before, taken = dict(known_traces()), {*all_metrics(), *stored_parameter_types()}
        traces = dict(before)
        for name, trace in offered.items():
            own = before.get(name, trace.model_copy(update={"metrics": {}}))
            new = {
                metric: one
                for metric, one in trace.metrics.items()
                if metric not in taken and re.fullmatch(r"[^\W\d][\w.]*", metric)
            }
            update = {"metrics": new | own.metrics, "numeric": trace.numeric | own.numeric}
            traces[name] = own.model_copy(update=update)
        try:
            traces = remember(traces)
            yield
        except BaseException:
            remember(before)
            raise
        _write(home / _FILE, traces)


def _write(file: Path, traces: dict[str, Trace]) -> None:
    try:
        draft = file.with_suffix(".new")
        draft.write_bytes(_TRACES.dump_json(traces, indent=1))
        draft.replace(file)
    except OSError as error:
        logger.warning("%s cannot be written", file, extra={"error": error})
