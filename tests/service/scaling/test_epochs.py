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
        ({"epochs": e}, [(n, None, e * (TRAINING_SAMPLES // n)) for n in (32, 64)]) for e in (4, 8)
    ]


def test_by_epochs_or_by_steps_it_is_one_series(shapes):
    assert shapes("epochs", epochs=[1, 2]) == [({}, [(1, 1, 44), (2, 2, 88)])]
    assert shapes("steps", epochs=[1, 2]) == [({}, [(44, 1, 44), (88, 2, 88)])]


def test_steps_that_do_not_vary_are_shown_as_fixed(shapes):
    expected = ({"epochs": 1, "steps": 44}, [(4, None, None), (8, None, None)])
    assert shapes("d", d=[4, 8], epochs=1) == [expected]


def test_steps_that_were_chosen_still_separate_series(shapes):
    assert [fixed["steps"] for fixed, _ in shapes("N", N=[32, 64], steps=[4, 8])] == [4, 8]
