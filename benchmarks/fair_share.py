"""How soon a small sweep starts behind one of 5,000 trials whose packs do not end.

Run it beside `cltheory serve`, on a home that is otherwise idle.
"""

import statistics
import time

from cltheory_api import Client

LARGE = {"d": [*range(2, 52)], "N": [*range(8, 108)], "steps": 10**7}


def main() -> None:
    client, waits = Client(), []
    large = client.submit({"name": "large", "parameters": LARGE, "seeds": 1, "analysers": []})
    for _ in range(5):
        while not client.sweep(large).trials.running:
            time.sleep(0.5)
        time.sleep(15)
        small = client.submit(
            {"name": "small", "parameters": {"steps": 50}, "analysers": [], "reuse": False}
        )
        client.wait(small, progress=False)
        first = min(trial.started_at for trial in client.trials(small) if trial.started_at)
        waits.append((first - small.created_at).total_seconds())
    client.cancel(large)
    print(f"median {statistics.median(waits):.1f} s, longest {max(waits):.1f} s, of {len(waits)}")


if __name__ == "__main__":
    main()
