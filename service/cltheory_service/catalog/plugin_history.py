"""The home's record of every plug-in that it has seen, so that their results outlive them."""

import logging
from pathlib import Path

from pydantic import TypeAdapter

from cltheory_core.plugins.stored_metrics import Trace, remember
from cltheory_service.claims.base import registered_claims

logger = logging.getLogger(__name__)

_TRACES = TypeAdapter(dict[str, Trace])


def recall_plugins(home: Path) -> None:
    """Load the plug-ins, and bring the record up to date. Trouble with it stops nothing."""
    registered_claims()  # They have the first right to their names.
    file = home / "plugins.json"
    try:
        earlier = _TRACES.validate_json(file.read_bytes()) if file.exists() else {}
    except (OSError, ValueError) as error:
        logger.warning("%s cannot be read; delete it to start anew", file, extra={"error": error})
        remember({})
        return
    if (traces := remember(earlier)) != earlier:
        try:
            draft = file.with_suffix(".new")
            draft.write_bytes(_TRACES.dump_json(traces, indent=1))
            draft.replace(file)
        except OSError as error:
            logger.warning("%s cannot be written", file, extra={"error": error})
