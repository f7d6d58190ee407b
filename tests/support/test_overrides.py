import pytest

from tokenloom.config.overrides import apply_overrides
from tokenloom.support.errors import TokenloomError


def sample():
    return {"n": 1, "map": {"x": 1}, "list": [{"a": 1}, {"a": 2}]}


@pytest.mark.parametrize(
    ("override", "changed"),
    [
        ("n=2", {"n": 2}),
        ("n=a=b", {"n": "a=b"}),
        ("n=[04, true]", {"n": ["04", True]}),
        ("new.deep=1", {"new": {"deep": 1}}),
        ("map.y=2", {"map": {"x": 1, "y": 2}}),
        ("map={y: 2}", {"map": {"x": 1, "y": 2}}),
        ("list.1.a=3", {"list": [{"a": 1}, {"a": 3}]}),
        ("list=[]", {"list": []}),
        ("+n=2", {"n": 2}),
        ('map."a.b=c"=2', {"map": {"x": 1, "a.b=c": 2}}),
        ("map.'250.00'.y=2", {"map": {"x": 1, "250.00": {"y": 2}}}),
        ("map={a.b: 2}", {"map": {"x": 1, "a.b": 2}}),
        ("~map.x", {"map": {}}),
        ("~list.0", {"list": [{"a": 2}]}),
    ],
)
def test_an_override_changes_only_its_key_and_only_in_the_copy(override, changed):
    data = sample()
    assert apply_overrides(data, [override]) == sample() | changed
    assert data == sample()


def test_overrides_apply_in_turn():
    assert apply_overrides(sample(), ["~map", "map.y=2", "map.y=3"])["map"] == {"y": 3}


def test_values_that_share_an_anchor_change_separately():
    shared = {"x": 1}
    assert apply_overrides({"a": shared, "b": shared}, ["a.x=2"]) == {"a": {"x": 2}, "b": {"x": 1}}


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("n", "write key=value"),
        ("=1", "write key=value"),
        ("~n=1", "write key=value"),
        ("~mapp", 'Did you mean "map"'),
        ("n.x=1", '"n" is a single value'),
        ("~map.a.b", "quote that key"),
        ('map."a.b=1', "write key=value"),
        ("list.2.a=1", '"list" is a list of 2 items'),
        ("n=[1", "not valid YAML"),
        ("a." * 5000 + "a=1", "limit of 50 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_override_is_refused_with_its_cause(override, cause):
    with pytest.raises(TokenloomError, match=cause):
        apply_overrides(sample(), [override])
