"""The steps that epochs come to are no choice of their own, so they separate no series."""

import pytest

from tests.doubles import plant

TRAINING_SAMPLES = 1438


@pytest.fixture
def shapes(service, series):
    """For each series, its fixed length, and each point's axis and length."""

    def shapes(by, **parameters):
        document = {"parameters": {"dataset": "digits", "N": 32} | parameters, "seeds": 1}
        sweep = plant(service, document | {"analysers": []}, lambda p, step: {"train.loss": 1.0})
        return [
            (
                {name: one["fixed"][name] for name in ("epochs", "steps") if name in one["fixed"]},
                [(point[by], point.get("epochs"), point.get("steps")) for point in one["points"]],
            )
            for one in series(f"metric=train.loss&by={by}&sweep={sweep}")
        ]

    return shapes


def test_by_batch_size_each_number_of_epochs_is_one_series(shapes):
    assert shapes("N", N=[32, 64], epochs=[4, 8]) == [
        ({"epochs": e}, [(n, None, round(e * TRAINING_SAMPLES / n)) for n in (32, 64)])
        for e in (4, 8)
    ]


def test_by_epochs_or_by_steps_it_is_one_series(shapes):
    assert shapes("epochs", epochs=[1, 2]) == [({}, [(1, 1, 45), (2, 2, 90)])]
    assert shapes("steps", epochs=[1, 2]) == [({}, [(45, 1, 45), (90, 2, 90)])]


def test_steps_that_do_not_vary_are_shown_as_fixed(shapes):
    expected = ({"epochs": 1, "steps": 45}, [(4, None, None), (8, None, None)])
    assert shapes("d", d=[4, 8], epochs=1) == [expected]


def test_steps_that_were_chosen_still_separate_series(shapes):
    assert [fixed["steps"] for fixed, _ in shapes("N", N=[32, 64], steps=[4, 8])] == [4, 8]


@pytest.mark.parametrize(
    ("length", "held"),
    [
        ({"steps": 40}, "steps"),
        ({"samples": 20_000}, "samples"),
        ({"epochs": 10}, "samples"),
        ({"steps": "16384 / N"}, "samples"),
        ({"epochs": 10, "whole_batches": True}, "neither"),
    ],
)
def test_a_fit_by_n_says_what_is_held_fixed(service, series, rows, length, held):
    document = {"parameters": {"dataset": "digits", "N": [32, 512]} | length, "analysers": []}
    plant(service, document, lambda p, step: {"train.loss": 1.0})
    (found,) = series("metric=train.loss&by=N")
    seen = [row["samples_seen"] for row in rows()]
    assert (found["held_fixed"], max(seen) - min(seen) <= 512) == (held, held == "samples")
    assert seen == [row["steps"] * row["N"] for row in rows()]
