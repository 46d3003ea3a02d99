"""What a spec's parameters expand to."""

import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cltheory_core import InvalidInput, configure
from cltheory_service.cluster.resources import Node
from cltheory_service.results.matching import Conditions
from cltheory_service.spec.ranges import Range
from tests.doubles import plan

LOSS = {"name": "train.loss"}


def cells(parameters, *names, **fields):
    trials = plan({"seeds": 1, "parameters": parameters} | fields).trials
    return sorted(tuple(trial.parameters.get(name) for name in names) for trial in trials)


def warnings(parameters, **fields):
    return "\n".join(plan({"parameters": parameters} | fields).warnings)


@pytest.mark.parametrize(
    ("name", "written", "values"),
    [
        ("d", {"min": 8, "max": 128, "count": 5, "scale": "log"}, [8, 16, 32, 64, 128]),
        ("d", {"min": 2, "max": 5, "count": 9, "scale": "log"}, [2, 3, 4, 5]),
        ("d", {"min": "2", "max": 4.0}, [2, 3, 4]),
        ("d", {"min": 10, "max": 20, "count": 3}, [10, 15, 20]),
        ("temperature", {"min": 1e-3, "max": 0.1, "count": 3, "scale": "log"}, [0.001, 0.01, 0.1]),
        ("augmentation_strength", {"min": 0, "max": 1, "count": 3}, [0, 0.5, 1]),
        (
            "temperature",
            {"distribution": "q_uniform", "min": 0.1, "max": 0.3, "q": 0.1},
            [0.1, 0.2, 0.3],
        ),
        ("temperature", {"distribution": "categorical", "values": [1, 2]}, [1, 2]),
    ],
)
def test_a_range_in_a_grid_is_listed(name, written, values):
    assert cells({name: written}, name) == [(value,) for value in values]


@pytest.mark.parametrize(
    ("formula", "sizes"),
    [
        ("4 * d", [16, 64]),
        ("4d", [16, 64]),
        ("dim*4", [16, 64]),
        ("d^2 / 2", [8, 128]),
        ("d", [4, 16]),
        ("64 / d", [16, 4]),
    ],
)
def test_a_formula_follows_its_axis(formula, sizes):
    assert cells({"d": [4, 16], "N": formula}, "d", "N") == list(zip([4, 16], sizes, strict=True))


def test_a_formula_follows_defaults_and_overrides_and_gives_way_to_one():
    overrides = [{"when": {"N": 64}, "set": {"d": 3}}, {"when": {"steps": 2}, "set": {"N": 5}}]
    found = cells({"N": "2 * d", "steps": [1, 2]}, "d", "N", overrides=overrides)
    assert found == [(3, 5), (3, 6)]


axes = st.fixed_dictionaries(
    {
        "d": st.lists(st.integers(2, 9), min_size=2, max_size=2),
        "N": st.lists(st.integers(2, 9), min_size=2, max_size=2),
        "temperature": st.lists(st.sampled_from([0.1, 0.5, 1]), min_size=1, max_size=3),
    }
)


@given(axes, st.booleans(), st.data())
def test_a_grid_is_the_product_of_its_axes_less_what_is_excluded(lists, paired, data):
    pairs = (zip if paired else itertools.product)(lists["d"], lists["N"])
    product = {(d, n, t) for d, n in pairs for t in lists["temperature"]}
    d, _, t = data.draw(st.sampled_from(sorted(product)))
    fields = {"exclude": [{"d": d, "temperature": [t]}], "together": ["d", "N"] if paired else []}
    if left := sorted(cell for cell in product if (cell[0], cell[2]) != (d, t)):
        assert cells(lists, "d", "N", "temperature", **fields) == left
    else:
        with pytest.raises(InvalidInput, match="leaves no trial"):
            cells(lists, **fields)


@given(axes, st.data())
def test_fingerprints_ignore_order_and_spelling_and_tell_all_else_apart(lists, data):
    respelt = {"dim": [float(d) for d in lists["d"]], "batch_size": [str(n) for n in lists["N"]]}
    respelt |= {"infonce.temperature": lists["temperature"], "encoder": "MLP", "lr": "1e-3"}
    shuffled = dict(data.draw(st.permutations([*respelt.items()])))
    one, other = (plan({"parameters": p, "seeds": 2}).trials for p in (lists, shuffled))
    assert sorted(t.fingerprint for t in one) == sorted(t.fingerprint for t in other)
    assert len({t.fingerprint for t in one}) == 2 * math.prod(len(set(v)) for v in lists.values())
    assert one[-1].fingerprint == configure(one[-1].parameters, seed=one[-1].seed).fingerprint


some_values = st.sampled_from([2, 3, 4])
conditions = st.dictionaries(
    st.sampled_from(["d", "N", "steps"]), st.lists(some_values, min_size=1), min_size=1
)


@given(st.lists(conditions), st.lists(st.dictionaries(st.sampled_from("dN"), some_values)))
def test_many_conditions_are_met_as_each_would_be_alone(rules, trials):
    asked = Conditions(rules)
    for start, trial in itertools.product((0, 2), trials):
        met = [i for i, rule in enumerate(rules) if all(trial.get(n) in rule[n] for n in rule)]
        assert [*asked.met_by(trial, start)] == [index for index in met if index >= start]


def test_an_override_sees_those_before_it_and_none_after():
    overrides = [{"when": {"d": old}, "set": {"d": new}} for old, new in [(3, 9), (2, 3), (3, 4)]]
    assert cells({"d": [2, 3, 5]}, "d", overrides=overrides) == [(4,), (5,), (9,)]


def test_an_exclusion_removes_what_could_not_run():
    parameters = {"encoder": ["cnn", "mlp"], "d": [4, 8], "N": "d / 4"}
    for rule in ({"d": 4}, {"N": 1}, {"d": 4, "objective": "infonce"}):
        assert cells(parameters, "encoder", "N", exclude=[{"encoder": "cnn"}, rule]) == [("mlp", 2)]


@pytest.mark.parametrize(
    ("written", "law"),
    [
        ({"min": 1, "max": 3}, stats.uniform(1, 2)),
        (
            {"distribution": "log_uniform", "min": -4, "max": 1},
            stats.loguniform(math.e**-4, math.e),
        ),
        ({"distribution": "log_uniform_values", "min": 0.01, "max": 5}, stats.loguniform(0.01, 5)),
        (
            {"distribution": "inv_log_uniform", "min": 1, "max": 2},
            stats.loguniform(math.e**-2, 1 / math.e),
        ),
        ({"distribution": "inv_log_uniform_values", "min": 1, "max": 9}, stats.loguniform(1, 9)),
        ({"distribution": "int_uniform", "min": -2, "max": 4}, stats.randint(-2, 5)),
        ({"distribution": "normal", "mu": 2, "sigma": 3}, stats.norm(2, 3)),
        ({"distribution": "log_normal", "mu": 1, "sigma": 2}, stats.lognorm(2, scale=math.e)),
        ({"distribution": "beta", "a": 2, "b": 5}, stats.beta(2, 5)),
    ],
)
def test_each_distribution_has_scipys_quantiles(written, law):
    levels = [0.01, 0.2, 0.55, 0.99]
    assert [Range(**written).at(p) for p in levels] == pytest.approx(law.ppf(levels), rel=1e-5)
    if (name := written.get("distribution")) in ("normal", "log_uniform_values", "beta"):
        rounded = Range(**written | {"distribution": f"q_{name}", "q": 0.25})
        assert [rounded.at(p) for p in levels] == list((4 * law.ppf(levels)).round() / 4)


def test_random_draws_are_independent_and_follow_their_laws():
    parameters = {
        "lr": {"min": 1e-4, "max": 1, "scale": "log"},
        "temperature": {"min": 0.1, "max": 1.1},
        "d": {"values": [4, 8, 16], "probabilities": [0.2, 0, 0.8]},
    }
    found = cells(parameters, "learning_rate", "temperature", "d", method="random", run_cap=400)
    rates, temperatures, ds = zip(*found, strict=True)
    assert stats.kstest(rates, stats.loguniform(1e-4, 1).cdf).pvalue > 0.01
    assert stats.kstest(temperatures, stats.uniform(0.1, 1).cdf).pvalue > 0.01
    assert stats.spearmanr(rates, temperatures).pvalue > 0.01
    assert (stats.binomtest(ds.count(4), 400, 0.2).pvalue > 0.01, 8 in ds) == (True, False)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_a_random_search_is_fixed_by_its_seed_and_a_longer_one_contains_it(seed, cap):
    def draws(cap, seed):
        space = {"lr": {"min": 1e-4, "max": 1.0}, "d": {"min": 2, "max": 200}}
        return set(
            cells(space, "learning_rate", "d", method="random", run_cap=cap, search_seed=seed)
        )

    assert len(draws(cap, seed)) == cap
    assert draws(cap, seed) < draws(cap + 1, seed)
    assert draws(cap, seed).isdisjoint(draws(cap, seed + 1))


def test_a_sweep_written_for_wandb_runs_with_its_meanings():
    planned = plan(b"""
program: train.py
project: p
entity: e
command: ["${env}", python, "--key=hunter2"]
method: Bayes
metric: {name: train.loss, goal: minimize}
parameters:
  batch_size: {value: 16}
  lr: {distribution: log_uniform, min: 0.0001, max: 0.1}
  dataset: {parameters: {dim: {value: 64}}}
early_terminate: {type: hyperband, max_iter: 27, s: 2}
""")
    first, text = planned.trials[0], "\n".join(planned.warnings)
    assert (first.parameters["dataset.dim"], first.rungs) == (64, [60, 180])
    assert 1 < first.parameters["learning_rate"] < 1.106
    assert len(planned.trials) + 3 * planned.unproposed == 60
    assert [len({t.configuration for t in planned.trials if t.pack == p}) for p in range(8)] == [
        1
    ] * 8
    for words in (
        *(f"{key}: ignored" for key in ("program", "project", "entity", "command")),
        "real range is 1.0001 to 1.10517",
        "ends after 20 configurations",
    ):
        assert words in text
    assert "hunter2" not in planned.model_dump_json()


def test_every_other_key_of_wandbs_schema_is_heeded_or_gets_a_warning():
    launch = {"job": "j", "image_uri": "i", "controller": {"type": "local"}}
    launch |= {"apiVersion": "1", "kind": "sweep"}
    parameters = {
        "optimizer": {"value": "sgd", "distribution": "constant"},
        "nesterov": {"value": True},
        "greyscale": {"values": [False], "distribution": "categorical"},
        "momentum": {"distribution": "normal", "mu": 0.5, "sigma": 0},
        "lr": {"min": 0.01, "max": 0.1},
    }
    document = {"method": "random", "run_cap": 2, "description": "d", "parameters": parameters}
    heeded = {
        "metric": {"name": "train.loss", "impute_while_running": "false"},
        "early_terminate": {"type": "hyperband", "min_iter": 1, "strict": True},
    }
    first = (planned := plan(document | heeded)).trials[0].parameters
    assert (first["nesterov"], first["momentum"], planned.warnings) == (True, 0.5, [])
    heeded["metric"] |= {"impute": "best", "impute_while_running": "latest"}
    heeded["early_terminate"]["strict"] = False
    assert {w.partition(": ignored")[0] for w in plan(document | heeded | launch).warnings} == {
        *launch,
        *("metric.impute", "metric.impute_while_running", "early_terminate.strict"),
    }


@pytest.mark.parametrize("written", [{"values": [1, 2, 3]}, [1, 2, 3], {"min": 1, "max": 3}])
def test_a_seed_among_the_parameters_gives_the_seeds(written):
    expected = plan({"parameters": {"d": 4}, "seeds": [1, 2, 3]})
    assert plan({"parameters": {"d": 4, "seed": written}}).trials == expected.trials
    with pytest.raises(InvalidInput, match="sets `seeds` again"):
        plan({"parameters": {"seed": written}, "seeds": 2})


def test_a_search_says_that_it_does_not_draw_its_seeds():
    parameters = {"d": [4, 8], "seed": {"min": 5, "max": 10**6}}
    planned = plan({"method": "random", "run_cap": 2, "parameters": parameters})
    assert planned.warnings == [
        "parameters.seed: is not drawn; each configuration runs with 5, 6, 7"
    ]


@pytest.mark.parametrize(
    ("parameters", "fields", "words"),
    [
        ({"augmentation_strength": {"min": 0, "max": 1}}, {}, "only whole numbers"),
        (
            {"d": {"distribution": "log_uniform", "min": 2, "max": 4}},
            {"method": "random"},
            "7.38906",
        ),
        ({"dataset": "digits"}, {"metric": {"name": "knn_accuracy"}}, "usually maximize"),
        ({"d": [4, 8, 16]}, {"run_cap": 2}, "the first 2 of 3"),
        ({"d": [4, 8]}, {"method": "random", "run_cap": 5}, "only 2 distinct"),
        (
            {"dataset": "digits", "N": 16, "lr": [1, 2]},
            {"method": "bayes", "metric": {"name": "knn_accuracy"}},
            "usually maximize",
        ),
    ],
)
def test_what_may_not_be_meant_gets_a_warning(parameters, fields, words):
    assert words in warnings(parameters, **fields)


@pytest.mark.parametrize(
    ("name", "values", "fields"),
    [
        ("temperature", [1, 2], {"early_terminate": {"min_iter": 3}}),
        ("objective", ["infonce", "ntxent"], {"metric": LOSS | {"target": 0}}),
        ("N", [8, 16], {"method": "bayes"}),
    ],
)
def test_a_search_may_not_compare_losses_on_different_scales(name, values, fields):
    with pytest.raises(InvalidInput, match=f"different scales across {name}"):
        warnings({name: values}, **{"metric": LOSS} | fields)


def test_a_sound_search_gets_no_warning():
    space = {"lr": {"distribution": "log_uniform", "min": -9, "max": -2}, "d": [4, 8]}
    assert (
        warnings(space, method="bayes", run_cap=9, metric=LOSS, early_terminate={"min_iter": 2})
        == ""
    )


HALVE = {"early_terminate": {"min_iter": 1}}


@pytest.mark.parametrize(
    ("parameters", "fields", "message"),
    [
        ({"N": "__import__('os').getpid()"}, {}, "parameters.N: .*is no function"),
        ({"N": "4 * e"}, {}, "parameters.N: .*no numeric parameter"),
        ({"N": "2 * d", "d": "2 * N"}, {}, "is a formula too"),
        ({"mlp.width": "4 * d", "N": "encoder.width"}, {}, "is a formula too"),
        ({"dataset": "digits", "N": "4d", "epochs": 2, "warmup": "1/steps"}, {}, "set by one"),
        ({"dataset": "digits", "epochs": "d/8", "warmup": "1/steps"}, {}, "set by one"),
        ({"warmup": "10/epochs"}, {}, "follows epochs, which is not set"),
        ({"objective": "vje", "vje.nu": [1, "inf"], "vje.beta": "1/vje.nu"}, {}, "which is inf"),
        ({"N": "d / 3"}, {}, "parameters.N: 10.66.*integer"),
        ({"N": "d^999 / 0"}, {}, "parameters.N: inf"),
        ({"N": 8, "batch_size": 8}, {}, "parameters.batch_size: sets N again"),
        ({"d": [4, 8], "N": [8, 16, 32]}, {"together": ["d", "N"]}, "from 2 to 3 values"),
        ({"d": [4, 8]}, {"together": ["d", "N"]}, "N has no list"),
        ({"d": [4, 8]}, {"exclude": [{"d": 5}]}, r"exclude\[0\]: matches no trial"),
        ({"lr": {"min": 0.1, "max": 0.2}}, {}, "add a count"),
        ({"lr": {"min": 0, "max": 1, "scale": "log", "count": 3}}, {}, "greater than 0"),
        ({"lr": {"min": 2.0, "max": 1.0}}, {"method": "random"}, "min no larger"),
        ({"lr": {"min": 0.1, "max": 1, "sigma": 1}}, {"method": "random"}, "leave out sigma"),
        ({"d": {"min": 1, "max": 10**6}}, {"method": "random"}, "parameters.d: 1 is not"),
        (
            {"N": {"distribution": "log_uniform", "min": 32, "max": 256}},
            {"method": "random"},
            "exponents of e",
        ),
        ({"d": {"min": 2, "max": 10**15}}, {}, "more than 100,000 trials"),
        (
            {"lr": {"min": 0.1, "max": 1}},
            {"method": "random", "run_cap": 40_000},
            "run_cap: .*100,000",
        ),
        ({}, {"method": "bayes"}, "metric: is missing"),
        ({}, {"metric": {"name": "norm_cv"}, **HALVE}, "add analyse_at"),
        ({}, {"metric": LOSS, "early_terminate": {"max_iter": 9}}, "max_iter and s"),
        ({}, {"metric": {"name": "loss_sd:validation"}, "method": "bayes"}, "cannot be optimised"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_space_that_makes_no_sense_is_refused_with_its_cause(parameters, fields, message):
    with pytest.raises(InvalidInput, match=message):
        plan({"parameters": parameters} | fields)


def test_a_search_is_not_steered_to_validation_data_that_a_context_lacks():
    def search(metric):
        context = {"dataset": "digits", "augmentation": "knn", "lr": {"min": 0.01, "max": 0.1}}
        aim = {"name": metric, "goal": "maximize"}
        return plan({"parameters": context, "method": "bayes", "run_cap": 4, "metric": aim})

    assert any("flatters" in warning for warning in search("knn_accuracy").warnings)
    assert not any("flatters" in warning for warning in search("captured_spectrum").warnings)
    with pytest.raises(InvalidInput, match="contexture has no validation data here"):
        search("captured_spectrum:validation")


def test_a_trial_too_large_for_any_node_is_refused():
    document = {"parameters": {"N": [8, 1 << 20], "dataset.dim": 1024}}
    small, large = (Node(cpu=2, gpu=0, memory=gib << 30) for gib in (16, 512))
    with pytest.raises(InvalidInput, match="no node has more than 16"):
        plan(document, [small])
    assert plan(document, [small, large]).pack_bytes > 32 << 30
