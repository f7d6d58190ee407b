import pytest

from tokenloom import TokenloomError
from tokenloom.io.versions import check_version


def is_read(found, current):
    try:
        check_version("a.json", found, current, "make it again")
    except TokenloomError:
        return False
    return True


def test_older_versions_are_read_and_newer_ones_refused():
    assert [version for version in range(-1, 13) if is_read(version, 3)] == [1, 2, 3]


def test_versions_from_a_parquet_footer_compare_as_numbers():
    assert (is_read("9", 10), is_read("10", 9)) == (True, False)


@pytest.mark.parametrize("found", [None, "", "one", 1.5, True, [1]])
def test_what_is_no_version_is_refused_with_the_remedy(found):
    with pytest.raises(TokenloomError, match=r"a\.json has .* reads up to 2\. .* or make it again"):
        check_version("a.json", found, 2, "make it again")
