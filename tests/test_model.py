import fakeredis
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import distq
from distq.model.quantity import format_amount, parse_quantity
from tests.builders import pod, throttle
from tests.support import ROOT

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


def test_luas_arithmetic_is_exact(client):
    source = (ROOT / "distq/store/lua/amounts.lua").read_text()
    script = client.register_script(f"""
        local function int(n) return string.format("%d", n) end
        {source}
        local a, b = ARGV[1], ARGV[2]
        return {{ add(a, b), add(a, b, -1), exceeds(a, b) and 1 or 0 }}""")

    @given(amounts, amounts)
    @example(10**30 - 1, 1)
    @example(10**15 - 1, 10**15 - 1)
    def check(a, b):
        assert script(args=[a, b]) == [b"%d" % (a + b), b"%d" % max(a - b, 0), a > b]

    check()


def test_every_public_name_resolves():
    assert all(getattr(distq, name).__name__ == name for name in distq.__all__)
    assert distq.WorkQueue(fakeredis.FakeRedis(), "empty")
