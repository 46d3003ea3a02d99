"""The words that tell series apart."""

from hypothesis import given
from hypothesis import strategies as st

from cltheory_service.results.labels import short_names


def test_one_name_that_tells_all_apart_is_enough():
    settings = [{"steps": 1 + (width > 8), "mlp.width": width} for width in (8, 16, 32)]
    assert short_names(settings) == ["mlp.width=8", "mlp.width=16", "mlp.width=32"]


def test_a_word_is_preferred_to_a_number_that_follows_from_it():
    settings = [{"steps": 3000, "projector": "own"}, {"steps": 0, "projector": "waterfilling"}]
    assert short_names(settings) == ["projector=own", "projector=waterfilling"]


def test_what_the_spec_sweeps_is_preferred_to_anything_else():
    settings = [{"optimiser": "sgd", "N": 8}, {"optimiser": "lars", "N": 4096}]
    assert short_names(settings, swept={"N"}) == ["N=8", "N=4096"]


def test_a_series_is_not_named_by_lacking_a_parameter():
    settings = [{"objective": "infonce", "temperature": t} for t in (0.2, 0.5)]
    names = short_names([*settings, {"objective": "vje"}], swept={"temperature", "objective"})
    assert names == ["infonce temperature=0.2", "infonce temperature=0.5", "vje"]


@given(
    st.lists(st.dictionaries(st.sampled_from("abcd"), st.sampled_from([0, 1, "x"]))),
    st.sets(st.sampled_from("abcd")),
)
def test_different_settings_never_share_a_name(settings, swept):
    distinct = {frozenset(one.items()) for one in settings}
    assert len(set(short_names(settings, swept))) == len(distinct)
