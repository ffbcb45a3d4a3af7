import pytest
from hypothesis import given
from hypothesis import strategies as st

from rungauge import RungaugeError, units


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.seconds, "1.5h", 5400),
        (units.seconds, " 250 MS ", 0.25),
        (units.seconds, 3, 3),
        (units.size, "2GiB", 2 << 30),
        (units.size, "1 GB", 10**9),
        (units.fraction, "2.5%", 0.025),
        (units.hertz, "1kHz", 1000),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == pytest.approx(value)


@pytest.mark.parametrize("text", ["", "-1", "nan", "1e999", "1,5", "3 fortnights"])
def test_refusals_quote_the_value(text):
    with pytest.raises(RungaugeError, match=repr(text)):
        units.seconds(text)


@given(st.floats(1e-6, 1e6))
def test_what_is_shown_can_be_typed(value):
    assert units.seconds(units.format_seconds(value)) == pytest.approx(value, rel=0.006)
    assert units.size(units.format_size(value * 1e9)) == pytest.approx(value * 1e9, rel=0.006)


def test_ranks():
    assert units.format_ranks([7, 0, 1, 2]) == "ranks 0–2, 7"
    assert units.format_ranks([3]) == "rank 3"
