"""The noise of stored held-out samples, from the analysers to the intervals."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from cltheory_core import configure
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.metrics import BLOCKS
from cltheory_core.training.learners import build_learner
from tests.doubles import submit, work_off

HELD_OUT = 359


def subject(seed=0, **parameters):
    config = configure({"dataset": "digits", "encoder": "linear", "d": 8} | parameters, seed=seed)
    source = config.dataset.open(torch.device("cpu"))
    learner = build_learner(config, source.moments).eval()
    return TrialSubject(config, learner.network, source, learner=learner, jackknife=True)


def error(measurement):
    return math.sqrt((BLOCKS - 1) * np.var(measurement.held_out.shifts))


@torch.no_grad()
def test_every_seed_leaves_out_the_same_samples_and_keeps_the_others_views():
    def kept(seed):
        replicates = subject(seed).replicates()
        chunks = ([x for x, _ in one.chunks("held_out", 999, views=0)] for one in replicates)
        return [sorted(torch.cat(some).flatten(1).tolist()) for some in chunks]

    assert kept(0) == kept(1)
    assert sum(HELD_OUT - len(rows) for rows in kept(0)) == HELD_OUT
    whole = subject()
    pairs = {row.numpy().tobytes() for row in whole.embedded_pairs(999)}
    assert {row.numpy().tobytes() for row in whole.replicates()[3].embedded_pairs(999)} < pairs


@torch.no_grad()
def test_the_jackknife_gives_the_standard_error_of_a_mean():
    ratios = []
    for seed in range(8):
        one, (analyser,) = subject(seed), analysers_named({"alignment": {}})
        found = {m.metric: m for m in analyser.report(one, 0).measurements}
        u, v = one.unit_pairs(analyser.samples)
        ratios.append(error(found["alignment"]) / stats.sem((u * v).sum(dim=1)))
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


@torch.no_grad()
def test_values_of_the_training_split_have_no_such_noise_and_the_halves_have_their_own():
    analysers = analysers_named({"neural_collapse": {}, "probe": {"validation": True}})
    found = {m.metric: m.held_out for a in analysers for m in a.report(subject(), 0).measurements}
    assert (found["nc1:train"], found["nc1"].samples) == (None, HELD_OUT)
    assert found["knn_accuracy:test"].samples == 180


def test_more_seeds_leave_an_accuracys_interval_as_wide_as_its_samples_make_it(service, series):
    """With no projector in the way, a linear encoder's features are the same for every seed."""
    parameters = {"dataset": "digits", "encoder": "linear", "d": [4, 8], "steps": 1}
    work_off(
        service, submit(service, {"parameters": parameters, "analysers": ["probe"], "seeds": 6})
    )
    (found,) = series("metric=knn_accuracy&by=d")
    for point in found["points"]:
        hits = round(point["mean"] * HELD_OUT)
        low, high = stats.binomtest(hits, HELD_OUT).proportion_ci(method="wilson")
        assert 0.95 < np.ptp(point["ci"]) / (high - low) < 2
