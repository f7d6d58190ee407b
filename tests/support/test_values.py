import pytest

from tokenloom.config.values import parse_cron, parse_size


@pytest.mark.parametrize("line", ["0 0 L * *", "0 0 * * 5L", "0 0 * * mon#2", "0 0 2 * * *"])
def test_extensions_of_cron_are_refused(line):
    with pytest.raises(ValueError, match=r"cannot be the day|not five fields"):
        parse_cron(line)


def test_a_day_that_never_comes_is_refused_even_beside_a_weekday():
    with pytest.raises(ValueError, match="that month has no day 30"):
        parse_cron("0 0 30,31 feb mon")


def test_a_fractional_size_is_exact():
    assert parse_size("8.2GB") == 8_200_000_000


@pytest.mark.parametrize("typed", ["1,5GB", "8Gbit", "4GB each"])
def test_a_size_is_never_read_in_part_or_as_bits(typed):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(typed)
