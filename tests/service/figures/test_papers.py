"""Answers as files for a paper, and in a notebook."""

import io
import itertools
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cltheory
from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_core.problems import InvalidInput
from cltheory_service.claims.schemas import Verdict, Verdicts
from cltheory_service.figures import canvas
from cltheory_service.figures.files import render
from cltheory_service.scaling.schemas import Ranking, Relation
from cltheory_service.scaling.wording import Wording

ODD = "=1;@<b>$\\bad{ 5% &#_~^^M\n\\end{table} \x1b [é λ]"
LAWS = {"infonce": (0.5, -0.3), "dcl": (0.25, -0.15)}  # They cross at N = 102.


@pytest.fixture(scope="module")
def runs():
    grid = itertools.product(LAWS, (16, 64, 256, 1024), (0.03, 0.1, 0.3, 1, 3), range(3))
    frame = pd.DataFrame(grid, columns=["method", "N", "temperature", "seed"])
    level, power = np.array([*frame.method.map(LAWS)]).T
    off = np.log(frame.temperature / frame.N**-0.25)
    noise = np.random.default_rng(0).normal(1, 0.003, len(frame))
    return frame.assign(knn_error=level * frame.N**power * (1 + 0.1 * off**2) * noise)


@pytest.fixture(scope="module")
def law(runs):
    own = runs[runs.method == "dcl"]
    return cltheory.fit(own, "knn_error", "N", best_over="temperature", goal="minimize")


@pytest.fixture(scope="module")
def gap(runs):
    return cltheory.compare(runs[runs.temperature == 0.3], "knn_error", "method", "infonce")


@pytest.fixture(scope="module")
def odd(runs):
    """With odd text in every place that a user names, and an axis that runs through 0."""
    own = runs[runs.temperature == 0.3]
    methods = own.method.map({"dcl": ODD, "infonce": "*[base]"})
    frame = pd.DataFrame({"_m": methods, "value": np.log2(own.N) - 6, ODD: own.knn_error})
    frame["seed"] = own.seed
    return [
        cltheory.fit(frame, ODD, "value", series="_m"),
        cltheory.compare(frame, ODD, "_m", "*[base]", "value"),
    ]


@pytest.fixture
def drawn(monkeypatch):
    """The panels of an answer's PDF."""

    def axes_of(panels, *_, **__):
        every = Figure().subplots(len(panels), squeeze=False)[:, 0]
        for panel, axes in zip(panels, every, strict=True):
            panel(axes)
        return every

    monkeypatch.setattr(canvas, "render", axes_of)
    return lambda answer: render(answer, "pdf")


def marks(axes):
    lines = [
        line for line in axes.lines if line.get_marker() in set("o^s") and line.get_xydata().size
    ]
    return {line.get_marker(): [*line.get_ydata()] for line in lines}


def test_a_comparison_shows_both_sides_their_difference_and_its_crossing(gap, drawn):
    (series,), (means, differences) = gap.series, drawn(gap)
    sides = [[point.mean for point in side.points] for side in (series.own, series.baseline)]
    assert [*marks(means).values()] == sides
    assert marks(differences) == {"o": [point.difference for point in series.points]}
    (crossing,) = series.crossings
    assert crossing.ci in [tuple(line.get_xdata()) for line in differences.lines]
    assert means.get_ylabel() == "k-NN error"


def test_the_optima_are_drawn_with_the_line_of_their_law(law, drawn):
    _, axes = drawn(law)
    assert marks(axes) == {"o": [point.value for point in law.series[0].optimum.points]}
    x, y = axes.lines[-1].get_data()
    assert y == pytest.approx(x**-0.25, rel=0.1)


def test_a_pdf_fits_a_column_embeds_truetype_keeps_its_notes_and_repeats(runs, tmp_path):
    answer = cltheory.fit(runs[runs.temperature == 0.3], "knn_error", "N", series="method")
    answer.notes.append("a caveat")
    pdf = answer.save(tmp_path / "new" / "a.PDF").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(3.3 * 72)
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf, b"a caveat" in pdf) == (True, False, True)
    assert b"Date" not in pdf
    with matplotlib.rc_context({"font.family": "serif", "savefig.bbox": "tight"}):
        assert render(answer, "pdf") == pdf


def test_a_pdf_prints_a_collapse(gap):
    fallen = gap.model_copy(deep=True)
    fallen.series[0].baseline.collapse = "2 trials collapsed"
    assert canvas.notes(fallen, None, "pdf")[0] == ["Warning: 2 trials collapsed."]


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("1 - knn_accuracy", "1 \N{MINUS SIGN} k-NN accuracy"),
        ("log(N)-train.loss", "log(N) \N{MINUS SIGN} training loss"),
        ("rankme:features / control.norm_cv", "RankMe (features) / untrained norm CV"),
        ("1e-3 * `top-1`", "1e-3 \N{MULTIPLICATION SIGN} top-1"),
        ("err^2", "test error^2"),
    ],
)
def test_a_paper_has_readable_names(typed, read):
    assert Wording(paper=True, names={"err": "test error"}).name(typed) == read


def test_n_is_called_the_batch_size_only_in_a_sweep():
    words, parts = Wording(paper=True), dict.fromkeys(PART_PARAMETERS)
    assert (words.axis("N", parts), words.axis("N", {})) == ("batch size N", "N")


def test_the_csv_holds_the_plotted_numbers_unrounded(gap, law):
    def read(answer):
        table = pd.read_csv(io.BytesIO(render(answer, "csv")))
        return table.set_index("kind")[["N", "value", "low", "high"]]

    (series,), table = gap.series, read(gap)
    expected = [[p.at("N"), p.difference, *p.ci] for p in series.points]
    assert table.loc["difference"].to_numpy() == pytest.approx(np.array(expected), 1e-12)
    assert table.value["crossing to above"] == pytest.approx(series.crossings[0].value, 1e-12)
    assert [*table.value["baseline fit"]] == pytest.approx([*table.value["baseline mean"]], rel=0.1)
    assert read(law).value["optimum's exponent in N"] == pytest.approx(-0.25, abs=0.02)


def test_odd_text_stays_text_in_every_format(odd):
    for answer in odd:
        ElementTree.fromstring(render(answer, "svg", ODD))
        table = pd.read_csv(io.BytesIO(render(answer, "csv")))
        assert table.metric[0].startswith("'=1;'@")
        assert table["at.value"].min() == -2
        latex = render(answer, "tex", ODD).decode("ascii")
        assert not any(text in latex for text in ("\\bad", "^^", "\x1b", " 5% "))
        assert latex.count("\\end{table") == latex.count("\\begin{table")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_the_tables_compile_with_only_booktabs(law, gap, odd, tmp_path):
    long = law.model_copy(update={"series": law.series * 300})
    every = "".join(map(chr, [*range(0x500), 0x4E2D, 0x1F600]))
    empty = law.model_copy(update={"series": [], "notes": [every]})
    body = b"".join(render(answer, "tex", ODD) for answer in (law, gap, *odd, empty))
    body += render(gap, "tex", every[:400]) + render(gap, "tex", every[0x390:0x3D0])
    body += render(long.model_copy(update={"best_over": None}), "tex")
    opening = rb"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_bytes(opening + body + rb"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "a.tex"]
    log = subprocess.run(command, cwd=tmp_path, input=b"", capture_output=True, check=False)
    assert (log.returncode, b"Float too large" in log.stdout) == (0, False), log.stdout[-800:]


def test_an_answer_with_no_interval_no_fit_or_no_shared_point_still_saves(runs, law):
    lone = runs.query("seed == 0 and temperature == 1 and N == 16")
    apart = lone.assign(N=[16, 32])
    gaps = [cltheory.compare(one, "knn_error", "method", "dcl") for one in (lone, apart)]
    for answer in (*gaps, law.model_copy(update={"series": []})):
        assert all(render(answer, file_format) for file_format in ("pdf", "tex", "csv"))


def test_an_unknown_suffix_and_a_heat_map_of_one_axis_are_refused(law, tmp_path):
    with pytest.raises(InvalidInput, match=r"'a\.jpg' names no format; end it in \.png"):
        law.save(tmp_path / "a.jpg")
    with pytest.raises(InvalidInput, match="a heat map needs two axes"):
        law.save(tmp_path / "a.pdf", heatmap=True)
    assert not [*tmp_path.iterdir()]


def test_a_notebook_shows_each_answer_with_its_text_escaped(odd):
    common = {"fixed": {}, "excluded": {}, "notes": [ODD]}
    texts = dict.fromkeys(("id", "statement", "source", "by", "reason"), ODD)
    verdict = Verdict(**texts, **common, verdict="supported", tolerances={}, checks=[])
    cell = {"config": {"m": ODD}, "seeds": 1}
    ranked = cell | {"mean": 1, "ci": None, "control": None, "reported": None, "trials": []}
    point = cell | {"x": 1, "y": 2} | dict.fromkeys(("x_ci", "y_ci", "control_x", "control_y"))
    related = common | {"varying": [], "points": [point]}
    related |= {"correlation": None, "control_correlation": None}
    answers = [
        *odd,
        Relation(metric=ODD, against="x", series=[related], notes=[]),
        Ranking(metric=ODD, goal="maximize", reported=None, configurations=[ranked], notes=[]),
        verdict,
        Verdicts([verdict, verdict.model_copy(update={"post_hoc": True})]),
    ]
    pages = [answer._repr_html_() for answer in answers]
    assert all("<b>" not in page and "&lt;b&gt;" in page and "<table>" in page for page in pages)
    assert ["<img" in page for page in pages] == [True] * 3 + [False] * 3
    assert (pages[-1].count("<table>"), pages[-1].count("stated after the data")) == (1, 1)


def test_the_schemas_import_no_figures_and_saving_imports_neither_torch_nor_ray():
    script = """
import sys
import cltheory_service.claims.schemas
assert not {"matplotlib", "numpy"} & {*sys.modules}
from cltheory_service.figures import comparison, files, heatmap
from cltheory_service.tables import latex, notebook, plotted
assert not {"torch", "ray", "sqlalchemy"} & {*sys.modules}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
