"""`cltheory fit` and `cltheory import`."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from cltheory_api.cli import exits
from cltheory_api.cli.main import app

TABLE = Path(__file__).parents[3] / "examples/old-results/results.csv"
FIT = "-m err --by N --series method"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exits, "_SIGNALS", ())  # They belong to pytest.
    Path("results.csv").write_bytes(TABLE.read_bytes())

    def run(line, status=0):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return run


def test_fit_imports_neither_torch_nor_ray(tmp_path):
    code = (
        "import sys; from cltheory_api.cli.main import app; app(standalone_mode=False); "
        "assert not {'torch', 'ray', 'mlflow', 'sqlalchemy'} & sys.modules.keys()"
    )
    line = ["fit", TABLE, *FIT.split(), "--predict", "4096", "--plot", tmp_path / "err.svg"]
    assert b"-0.50" in subprocess.check_output([sys.executable, "-c", code, *line])
    assert (tmp_path / "err.svg").stat().st_size


def test_a_table_reads_alike_however_it_was_saved(command):
    frame, clean = pd.read_csv(TABLE), command(f"fit results.csv {FIT} --json")["series"]
    german = "Results of March\r\n\r\n" + frame.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    Path("german.csv").write_bytes(german.encode("utf-16"))
    frame.astype({"finished_at": "datetime64[s]"}).set_index("run_id").to_parquet("runs.parquet")
    for file in ("german.csv", "runs.parquet"):
        assert command(f"fit {file} {FIT} --json")["series"] == clean


def test_a_gap_is_a_run_without_a_value_and_a_word_is_refused(command):
    frame = pd.read_csv(TABLE, dtype=str)
    frame.loc[[0, 6], "err"] = ["", "NaN"]
    frame.to_csv("gaps.csv", index=False)
    assert command(f"fit gaps.csv {FIT} --json")["series"][0]["excluded"]["unmeasured"] == 2
    frame.loc[3, "err"] = "OOM"
    frame.to_csv("word.csv", index=False)
    assert "err: line 5 holds 'OOM'" in command("fit word.csv -m 1-err --by N", status=2)
    assert "differ in run_id, finished_at, method" in command("fit results.csv -m err --by N", 2)


def test_fit_compares_methods(command):
    gap = command("fit results.csv -m err --by N --between method --baseline baseline --json")
    first, *_, last = gap["series"][0]["points"]
    assert first["ci"][1] < 0 < last["ci"][0]


def test_the_listings_show_an_imported_table(command, url, monkeypatch):
    monkeypatch.setenv("CLTHEORY_URL", url)
    assert "Parameters: method, N." in command("import results.csv")
    sweep = command("import results.csv --json")["id"]
    for line, words in {
        "status": "results",
        f"trials {sweep}": "method=ours N=32 seed=0",
        f"trial {sweep}-0": "baseline",
        f"metrics {sweep}-0": "err",
        f"results {sweep}": "method=ours N=32 seed=0 0.2",
        f"best {sweep} -m err --goal minimize": "1024",
        f"wait {sweep}": "60 finished",
    }.items():
        assert words in " ".join(command(line).split()), line


class _Mlflow(BaseHTTPRequestHandler):
    """One experiment, with its runs on pages of 25."""

    def do_GET(self):
        self._send(
            {"experiment": {"experiment_id": "7", "name": "old", "lifecycle_stage": "active"}}
        )

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        runs = [self._run(row) for row in pd.read_csv(TABLE).itertuples()]
        start = int(asked.get("page_token", 0))
        following = {"next_page_token": str(start + 25)} if runs[start + 25 :] else {}
        self._send({"runs": runs[start : start + 25], **following})

    def _run(self, row):
        info = {"run_id": row.run_id, "status": "RUNNING" if row.Index == 1 else "FINISHED"}
        info["lifecycle_stage"] = "active" if row.Index else "deleted"
        settings = {"method": row.method, "N": row.N, "seed": row.seed, "out": f"o/{row.run_id}"}
        data = {"params": [{"key": key, "value": str(value)} for key, value in settings.items()]}
        return {"info": info, "data": data | {"metrics": [{"key": "val/err", "value": row.err}]}}

    def _send(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


def test_an_mlflow_experiment_is_read_page_by_page(command, url, monkeypatch):
    monkeypatch.setenv("CLTHEORY_URL", url)
    monkeypatch.setattr("os.environ", dict(os.environ))
    with HTTPServer(("127.0.0.1", 0), _Mlflow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sweep = command(f"import old --mlflow http://127.0.0.1:{server.server_port} --json")
        server.shutdown()
    assert (sweep["name"], sweep["trials"]["finished"]) == ("old", 58)
    assert "left out: 1 deleted, 1 running" in sweep["notes"]
    assert sweep["spec"]["columns"] == {
        "metrics": ["val/err"],
        "numbers": ["N"],
        "labels": ["method"],
    }
    assert "does not exist" in command("import old --mlflow sqlite:///absent.db", status=2)


def test_without_what_windows_lacks_fit_works_and_serve_says_why_it_cannot():
    code = """if True:
        import signal, sys
        import httpx, pandas, psutil, rich.console, scipy.stats, typer
        sys.modules["fcntl"] = sys.modules["ray"] = None
        del signal.SIGHUP, signal.SIGKILL
        import cltheory_service.errors
        cltheory_service.errors.sys = type("sys", (), {"platform": "win32"})
        from cltheory_api.cli.main import app
        app()
    """

    def run(*arguments):
        command = [sys.executable, "-c", code, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert run("fit", TABLE, *FIT.split()).returncode == 0
    (line,) = run("serve").stderr.splitlines()
    assert "native Windows; use WSL 2" in line
