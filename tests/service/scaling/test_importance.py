"""Parameter importance, against shares of variance that are known."""

import numpy as np
import pytest

from cltheory_service.scaling.importance import Search, Tried


def searched(measure, count, seed):
    points = [
        dict(zip("abc", x, strict=True)) for x in np.random.default_rng(seed).random((count, 3))
    ]
    tried = sorted((Tried("", p, measure(p)) for p in points), key=lambda one: one.mean)
    return Search("loss", [*"cba"], tried)


def test_importance_finds_the_shares_of_a_sum():
    """In 2a + b of uniform inputs, a has 80% of the variance, b 20% and c none."""
    found = searched(lambda p: 2 * p["a"] + p["b"], 300, 0).importance()
    assert [*found.shares] == ["a", "b", "c"]
    assert [share or 0 for share in found.shares.values()] == pytest.approx([0.8, 0.2, 0], abs=0.1)


def test_an_option_that_only_some_configurations_have_takes_no_share_from_its_cause():
    search = searched(lambda p: (p["a"] > 0.5) + 0.3 * p["b"], 1000, 0)
    for one in search.tried:
        one.parameters.update(a=(own := one.parameters["a"] > 0.5))
        one.parameters.update(dict.fromkeys("xyz", one.parameters["c"]) if own else {})
    shares = Search("loss", [*"abxyz"], search.tried).importance().shares
    assert [shares[name] or 0 for name in "abxyz"] == pytest.approx([0.75, 0.25, 0, 0, 0], abs=0.1)


def test_importance_is_withheld_for_noise_and_for_few_configurations():
    noise = np.random.default_rng(9)
    assert [searched(lambda _: noise.random(), 30, s).importance() for s in range(4)] == [None] * 4
    assert searched(lambda p: p["a"], 10, 0).importance() is None
