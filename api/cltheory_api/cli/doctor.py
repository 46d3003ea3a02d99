"""`cltheory doctor`: whether `cltheory serve` would work here, and what to mend if not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cltheory_api.cli.output import emit, say
from cltheory_core.problems import InvalidInput
from cltheory_service.doctor.findings import Caution, Finding, examine
from cltheory_service.doctor.packages import check_imports, check_versions

if TYPE_CHECKING:
    from cltheory_api.cli.listening import Endpoint

_STYLES = {"ok": None, "warning": "yellow", "failed": "bold red"}


def diagnose(port: int | None, host: str, *, as_json: bool) -> bool:
    """Prints each finding as it comes. True unless a check failed."""
    findings = []
    for finding in _findings(port, host):
        findings.append(finding)
        if not as_json:
            say(f"{finding.state:8} {finding.subject:14} {finding.text}", _STYLES[finding.state])
    failed = [*dict.fromkeys(found.subject for found in findings if found.state == "failed")]
    verdict = f"Failed: {', '.join(failed)}." if failed else "No check failed."
    emit(findings, as_json, lambda _: say(f"\n{verdict}"))
    return not failed


def _findings(port: int | None, host: str) -> Iterator[Finding]:
    """It stops at a failure without which the later checks cannot run."""
    yield examine("versions", check_versions)
    yield (imports := examine("imports", check_imports))
    if imports.state == "failed":
        return
    from cltheory_api.cli import listening
    from cltheory_service.doctor import machine, servers, state
    from cltheory_service.settings import read_settings

    try:
        settings = read_settings()
    except InvalidInput as error:
        for problem in error.problems:
            yield Finding(subject="settings", state="failed", text=str(problem))
        return
    in_use = state.is_in_use(settings)

    def check_access() -> str:
        exposed = listening.check_exposure(settings, host, has_token=state.has_token(settings))
        return "other machines need a token" if exposed else "from this machine only"

    yield from machine.examine_cards(settings, in_use=in_use)
    yield examine("memory", lambda: machine.check_memory(settings, in_use=in_use))
    yield examine("shared memory", machine.check_shared_memory)
    yield examine("home", lambda: state.check_home(settings, in_use=in_use))
    yield examine("database", lambda: state.check_database(settings, in_use=in_use))
    yield examine("storage", lambda: state.check_storage(settings))
    yield examine("Ray", lambda: servers.check_ray(settings, in_use=in_use))
    yield examine("MLflow", lambda: servers.check_mlflow(settings))
    api, mlflow = listening.api_endpoint(host, port), listening.mlflow_endpoint(settings)
    yield examine("API's port", lambda: _check_port(api, in_use=in_use))
    if settings.mlflow_socket or not settings.mlflow_url:
        yield examine("MLflow's port", lambda: _check_port(mlflow, in_use=in_use))
    yield examine("access", check_access)


def _check_port(endpoint: Endpoint, *, in_use: bool) -> str:
    wanted = endpoint.usual if endpoint.port is None else endpoint.port
    place = f"port {wanted} of {endpoint.host}"
    if in_use:  # The running service has probably taken it, which is no failure.
        endpoint = endpoint._replace(port=None, usual=wanted)
    with endpoint.listen() as listener:
        if wanted in (0, listener.getsockname()[1]):
            return f"{place} is free"
    if in_use:
        return f"{place} is taken, probably by the running service"
    raise Caution(f"{place} is taken, so a free one will be used; {endpoint.port_option} sets one")
