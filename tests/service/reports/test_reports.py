"""Pages, the report as a file, and users' text in them and in exports."""

import base64
import csv
import io
import re

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from cltheory_api.cli.run import _conclude
from cltheory_api.cli.tables import print_summary
from cltheory_core.metrics import Measurement
from cltheory_service.figures import scaling
from cltheory_service.results.labels import named
from cltheory_service.scaling.schemas import Scaling
from cltheory_service.scheduling.driver import jobs
from cltheory_service.store import lifecycle
from cltheory_workers.messages import TrialUpdate
from tests.doubles import next_job, plant, spec, submit

NAME = "=1+1;@x <script>alert('$5 $\\bad')</script>"
NOTES = "+line one\n<img src=x onerror=alert(1)> \x1b[31m"


def test_the_file_holds_every_section_and_figure_and_loads_nothing(api, ran):
    sweep = ran(
        {"d": [4, 8], "N": [8, 16], "temperature": [0.5, 1e-45]}, seeds=2, name=NAME, notes=NOTES
    )
    response = api.get(f"/v1/sweeps/{sweep}/report")
    page = response.text
    assert response.headers["content-disposition"] == f'attachment; filename="{sweep}.html"'
    assert not re.search(r"<script|<img src=x|url\(|@import|\x1b", page)
    assert "&lt;script&gt;alert(" in page
    sources = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)"', page)
    assert len(sources) == page.count("<img ")
    drawn = "".join(base64.b64decode(source).decode() for source in sources)
    for words in ("mean norm_cv", "train.loss", "QQ plot", "Norm histogram", "untrained control"):
        assert words in drawn
    for words in (
        "Thin shell",
        "8 diverged",
        "became NaN or infinite",
        "/#/experiments",
    ):
        assert words in page


def test_a_report_survives_lost_artefacts_and_a_sweep_in_which_all_diverged(api, service, ran):
    lost, diverged = ran(seeds=1), ran({"temperature": 1e-45})
    service.state.storage.remove(f"trials/{lost}-0/1/trial.json")
    assert "missing" in api.get(f"/v1/trials/{lost}-0/figures").json()["detail"]
    for sweep in (lost, diverged):
        assert "Verdicts" in api.get(f"/v1/sweeps/{sweep}/report").text


def test_series_are_named_by_what_the_spec_sweeps_and_not_by_what_follows(api, service):
    follows = [{"when": {"lr": 0.1}, "set": {"optimiser": "sgd"}}]
    document = spec({"lr": [0.01, 0.1], "d": [4, 8]}, overrides=follows)
    sweep = plant(service, document, lambda p, step: {"norm_cv": 1 / p["d"], "train.loss": 1})
    page = api.get(f"/sweeps/{sweep}").text
    assert (page.count(">learning_rate=0.1<") > 2, "optimiser=" in page) == (True, False)


@pytest.mark.parametrize("objectives", [["supervised"], ["supervised", "infonce"]], ids="+".join)
def test_only_a_claim_that_applies_to_no_series_is_folded_away(api, service, capsys, objectives):
    document = spec({"dataset": "gaussian_mixture", "objective": objectives}, analysers=[])
    sweep, folded = plant(service, document, lambda p, step: {}), "infonce" not in objectives
    shown, _, aside = api.get(f"/sweeps/{sweep}").text.partition('id="inapplicable"')
    assert ("claim-alignment_bound" in shown, "claim-thin_shell" in shown) == (True, not folded)
    assert ("Thin shell</b>: the claim is about contrastive objectives" in aside) == folded
    _conclude(service.state, sweep, b"", full=True)
    lines = [line for line in capsys.readouterr().out.splitlines() if "thin_shell" in line]
    assert {line.startswith("Not applicable to any series") for line in lines} == {folded}
    answer = api.get(f"/v1/sweeps/{sweep}/claims?claim=thin_shell").json()["items"]
    assert len(answer) == len(objectives)


def test_a_note_is_given_once_with_the_series_that_have_it(api, service, capsys):
    def measure(p, step):
        lost = p["temperature"] < 0.4 and p["d"] == 32
        sign = -1 if p["temperature"] > 0.4 and p["d"] == 4 else 1
        return None if lost else {"norm_cv": 1 / p["d"], "alignment": sign / p["d"]}

    grid = {"temperature": [0.1, 0.2, 0.5], "d": [4, 8, 16, 32]}
    sweep = plant(service, spec(grid, seeds=1), measure)
    page = re.sub(
        '(?s)<h2 id="verdicts">.*<h2 id="scaling">', "", api.get(f"/v1/sweeps/{sweep}/report").text
    )
    _, *sections = page.split('<section id="metric-')
    assert "<b>temperature=0.1; temperature=0.2</b>: 1 of its trials diverged" in sections[0]
    assert page.count("1 of its trials diverged") == 1
    own = {section.partition('"')[0]: section for section in sections}
    assert own["norm_cv"].count('<p class="note">no interval') == 1
    assert "<b>temperature=0.5</b>: no fit: the means change sign" in own["alignment"]
    print_summary([section.answer for section in service.state.reports.of(sweep).metrics])
    printed = capsys.readouterr().out
    assert "are left out (temperature=0.1; temperature=0.2)" in printed
    assert "which no power law does (alignment temperature=0.5)" in printed


def test_the_terminal_and_the_report_lead_with_the_answer_to_the_specs_question(
    api, service, capsys
):
    def measure(p, step):
        kurtosis = -6 / (p["d"] + 2) if step else -0.1
        return {"excess_kurtosis": kurtosis, "norm_cv": 0.3, "uniformity_gap": 0.01 if step else 1}

    grid = {"d": [8, 16, 32], "N": [64, 128], "steps": "1024 / N"}
    sweep = plant(service, spec(grid, metric={"name": "excess_kurtosis"}), measure, noise=0.001)
    _conclude(service.state, sweep, b"", full=False)
    printed = capsys.readouterr().out
    page = api.get(f"/v1/sweeps/{sweep}/report").text
    for words in (
        "up to 0% off that after training, and up to 83% before",
        "From d = 8 to 32 the exponent of its size is -0.88",
        "still bending",
        "At equal samples seen, from N = 64 to 128",
        "Supported: uniformity.",
        "18 of 18 trials have converged",
    ):
        assert (words in " ".join(printed.split()), words in page) == (True, True), words
    assert (len(printed.splitlines()) <= 24, 'id="best"' in page) == (True, False)
    order = ("answer", "metric-excess_kurtosis", "verdicts", "metric-norm_cv")
    places = [page.index(f'id="{name}"') for name in order]
    assert places == sorted(places)


@pytest.mark.parametrize(("by", "count"), [("d", 1), ("d,N", 4)])
def test_a_metrics_series_share_axes_and_sign_and_the_figure_says_how_they_differ(
    api, service, by, count
):
    def measure(p, step):
        return {"excess_kurtosis": (5 if p["learning_rate"] == 0.1 else -1) / p["d"]}

    follows = [{"when": {"lr": 0.1}, "set": {"optimiser": "sgd"}}]
    document = spec({"lr": [0.01, 0.1], "d": [4, 8]}, overrides=follows)
    plant(service, document, measure, converged=False)
    path = f"/v1/scaling?metric=excess_kurtosis&by={by}"
    answer = Scaling(**api.get(path).json())
    panels = scaling.panels(answer, named(answer.series, answer.swept))
    drawn = Figure().subplots(len(panels), squeeze=False)[:, 0]
    for panel, axes in zip(panels, drawn, strict=True):
        panel(axes)
    ((label, low, high),) = {(axes.get_ylabel(), *axes.get_ylim()) for axes in drawn}
    assert (len(panels), label, low < -0.25, high > 1.25) == (count, answer.metric, True, True)
    figure = api.get(f"{path}&format=svg").text
    assert "learning_rate=0.1 also has optimiser=sgd" in figure
    assert "6 of the series' 6 trials are not seen to converge" in figure


def test_a_trials_figures_are_drawn_at_each_step_that_has_them(api, ran):
    figures = f"/v1/trials/{ran(seeds=1, analyse_at=[2])}-0/figures"
    last, midway = (api.get(figures + query).content for query in ("", "?step=2"))
    assert (Image.open(io.BytesIO(last)).format, last != midway) == ("PNG", True)
    assert "at steps [0, 2, 4]" in api.get(f"{figures}?step=3").json()["detail"]


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_cell_of_a_csv_is_a_formula_and_parquet_keeps_the_text(api, ran, delimiter):
    ran(name=NAME, description=NOTES, seeds=1)
    text, parquet = (api.get(f"/v1/results?format={f}").content for f in ("csv", "parquet"))
    cells = [c for row in csv.reader(io.StringIO(text.decode()), delimiter=delimiter) for c in row]
    assert [cell for cell in cells if cell.startswith(("=", "+", "@"))] == []
    assert pd.read_csv(io.BytesIO(text)).excess_kurtosis[0] < 0
    row = pd.read_parquet(io.BytesIO(parquet)).iloc[0]
    assert (row.sweep_name, row.sweep_notes) == (NAME, NOTES)


def test_a_saved_report_is_provisional_and_has_the_steps_that_a_pages_report_skips(api, service):
    sweep = submit(service, spec({"d": [4, 8]}))
    lease, job = lifecycle.take_over(service.db, sweep.id), next_job(service, sweep)
    jobs.start(service.db, lease, job)
    first = service.state.reports.of(sweep.id)
    jobs.record(
        service.db,
        lease,
        job,
        [
            TrialUpdate(
                id=job.trials[0].id,
                attempt=1,
                state="running",
                step=2,
                measurements=[Measurement("train.loss", 2, "embedding", 1)],
            )
        ],
    )
    assert service.state.reports.of(sweep.id, exact=False) is first
    assert service.state.reports.of(sweep.id).trials[0].step == 2
    assert "Provisional" in api.get(f"/v1/sweeps/{sweep.id}/report").text
