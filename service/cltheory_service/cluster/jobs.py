"""Finding a sweep's job in Ray's dashboard. Ray numbers jobs anew at each start, so it is asked."""

import httpx

from cltheory_service.results.labels import sweep_title


def latest_job(dashboard: str, token: str | None, sweep_id: str) -> str | None:
    """None if this Ray has not run the sweep, or does not answer."""
    headers, ending = (
        {"Authorization": f"Bearer {token}"} if token else {},
        sweep_title("", sweep_id),
    )
    try:
        answer = httpx.get(f"{dashboard}/api/jobs/", headers=headers, trust_env=False)
        jobs = answer.raise_for_status().json()
    except (httpx.HTTPError, ValueError):
        return None
    its = (job for job in jobs if (job["metadata"] or {}).get("job_name", "").endswith(ending))
    return max(((job["start_time"], job["job_id"]) for job in its), default=(0, None))[1]
