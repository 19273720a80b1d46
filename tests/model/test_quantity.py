import pytest
from hypothesis import given
from hypothesis import strategies as st

import distq
from distq.model.quantity import format_amount, parse_quantity
from tests.builders import pod, throttle

amounts = st.integers(0, 10**40) | st.builds(
    lambda n, d: 10**n + d, st.integers(1, 46), st.integers(-2, 2)
)


@pytest.mark.parametrize(
    ("text", "millis"),
    [
        ("0.5", 500),
        (".5", 500),
        ("1e+3", 10**6),
        ("1E", 10**21),
        ("1.5Ki", 1536000),
        ("1n", 1),
        (2.5, 2500),
    ],
)
def test_quantities_are_exact_and_round_up(text, millis):
    assert parse_quantity(text).millis == millis


@pytest.mark.parametrize("text", ["", ".", "1K", "1 Gi", "1GB", "1e999", "٣", True, None, "1,5"])
def test_other_spellings_are_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


@given(
    st.sampled_from(["cpu", "memory"]), amounts, st.sampled_from([1, 1000, 1024000, 2**30 * 1000])
)
def test_an_amount_is_written_without_loss(resource, count, unit):
    assert parse_quantity(format_amount(resource, count * unit)).millis == count * unit


def test_sizes_are_written_as_people_write_them():
    for text in ("4Gi", "1536Mi", "2G", "0", "100", "1500m"):
        assert format_amount("memory", parse_quantity(text).millis) == text


def test_a_limit_without_a_request_is_the_request():
    limited = pod("a")
    limited["spec"]["containers"][0]["resources"] = {"limits": {"cpu": 2}}
    assert distq.explain([throttle(cpu=1), limited], "Pod/a").to_dict()["state"] == "throttled"
