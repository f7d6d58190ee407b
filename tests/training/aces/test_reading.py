"""Task files and predicates files: what they may hold, and how the rest is refused."""

import pytest

from tokenloom.support.errors import TokenloomError
from tokenloom.training.tasks.aces import read_task

TASK = """\
predicates:
  admit:
    code: ADMIT
  death:
    code: MEDS_DEATH
trigger: admit
windows:
  target:
    start: trigger
    end: start + 24h
    start_inclusive: false
    end_inclusive: true
    has:
      admit: (None, 0)
    label: death
    index_timestamp: start
"""
CLOSED = "start_inclusive: true, end_inclusive: true"


@pytest.fixture
def read(tmp_path):
    def read(old="", new="", predicates=None):
        assert old in TASK
        (tmp_path / "task.yaml").write_text(TASK.replace(old, new, 1), "utf-8")
        if predicates is None:
            return read_task(tmp_path / "task.yaml")
        (tmp_path / "shared.yaml").write_text(predicates, "utf-8")
        return read_task(tmp_path / "task.yaml", tmp_path / "shared.yaml")

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("start + 24h", "start+1 Day"),
        ("start + 24h", "start + 23 hrs, 59 min 60s"),
        ("(None, 0)", "(,0)"),
        ("(None, 0)", "[null, 0]"),
        ("false", "False"),
        ("code: ADMIT", "code: {any: [ADMIT, ADMIT]}\n    value_min: null\n    other_cols: {}"),
        ("predicates:", "\ufeffmetadata: {by: me}  # a comment\npredicates:\n  unused: ???"),
    ],
)
def test_other_spellings_mean_the_same(read, old, new):
    assert read(old, new).fingerprint == read().fingerprint


@pytest.mark.parametrize(
    ("old", "new"),
    [("24h", "25h"), ("false", "true"), ("ADMIT", "admit"), ("0)", "1)"), (": start\n", ": end\n")],
)
def test_another_meaning_has_another_fingerprint(read, old, new):
    assert read(old, new).fingerprint != read().fingerprint


@pytest.mark.parametrize("left", [" ???", "\n    code: ???", "\n    code: X\n    value_min: 3"])
def test_a_predicates_file_replaces_whole_entries(read, left):
    shared = "predicates:\n  admit: {code: ADMIT}\n  unused: {expr: not(admit)}"
    assert read("\n    code: ADMIT", left, shared) == read()


def test_every_unfilled_name_is_listed_with_the_file_that_lacks_it(read):
    unfilled = ("code: ADMIT\n  death:\n    code: MEDS_DEATH", "code: ???\n  death: ???")
    with pytest.raises(TokenloomError, match=r'for admit, death\. .*shared.yaml. It has "Admit"'):
        read(*unfilled, "predicates: {Admit: {code: A}}")


def test_a_fault_in_the_predicates_file_is_reported_there(read):
    with pytest.raises(TokenloomError, match=r"shared.yaml, line 3, predicates.admit.cod: unknown"):
        read(predicates="predicates:\n  admit:\n    cod: ADMIT")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("code: ADMIT", "code: ???", "line 2, predicates.admit: ??? is not filled in"),
        ("\n    code: ADMIT", " ADMIT", 'such as "code: ADMIT"'),
        ("code: ADMIT", "code: [A, B]", "{any: [a, b]}"),
        ("code: ADMIT", "code: {any: []}", "admit.code.any"),
        ("code: ADMIT", "code: null", "a code is required"),
        ("code: ADMIT", "code: {regex: '(?<=A)B'}", "look-around"),
        ("code: ADMIT", "code: {regex: '((a{999}){999}){999}'}", "exceeds size limit"),
        ("code: ADMIT", 'code: {regex: "\\bA"}', "backspace"),
        ("code: ADMIT", "{code: A, other_cols: {unit: mg}}", 'column "unit" is not supported'),
        ("code: ADMIT", "{code: A, value_min: 2, value_max: 1}", "value_min is above"),
        ("code: ADMIT", "{code: A, static: true}", '"admit" is static'),
        ("code: ADMIT", "expr: not(death)", "only and(a, b, ...)"),
        ("code: ADMIT", "expr: or(death, and(a, b))", "a name of its own"),
        ("code: ADMIT", "expr: or(death, admit)", "admit -> admit"),
        ("  death:", "  _ANY_EVENT:", "built in"),
        ("label: death", "label: deth", 'line 15, windows.target.label: there is no predicate "de'),
        ("trigger: admit\n", "", "trigger: this key is required"),
        (TASK[TASK.index("trigger") :], "", "If this is a predicates file"),
        ("    index", "\xa0\xa0\xa0\xa0index", "non-breaking spaces"),
        ("windows:", "window:", 'Did you mean "windows"?'),
        ("    end_inclusive: true\n", "", "end_inclusive: this key is required"),
        ("24h", "1 year", "give them in days"),
        ("24h", "24", "not a span of time"),
        ("24h", "6M", "minutes or months"),
        ("24h", "1h + 1h", "not a span of time"),
        ("start + 24h", "start - 24h", "end must follow start"),
        ("start + 24h", "start <- death", "end must follow start"),
        ("start + 24h", "trigger + 24h", "exactly one of start and end"),
        ("start: trigger", "start: admit", "Begin with trigger"),
        ("start: trigger", "start: gap.end", 'there is no window "gap"'),
        ("start: trigger", "start: target.end", "target -> target"),
        ("(None, 0)", "0", "not a pair of counts"),
        ("(None, 0)", "(2, 1)", "Swap them"),
        ("windows:", f"windows:\n  a: {{end: trigger, {CLOSED}, label: admit}}", '"a" has one too'),
    ],
)
def test_what_is_unsupported_or_mistaken_is_refused_by_name(read, old, new, message):
    with pytest.raises(TokenloomError) as caught:
        read(old, new)
    assert message in str(caught.value)
    assert "task.yaml" in str(caught.value)


def chain(levels):
    """Each level uses the one below twice, so that walking every path would never end."""
    steps = [
        f"  {x}{n}: {{expr: 'or(a{n - 1}, b{n - 1})'}}" for n in range(1, levels) for x in "ab"
    ]
    top = f"expr: or(a{levels - 1}, b{levels - 1})"
    return "code: ADMIT", "\n".join([top, "  a0: {code: A}", "  b0: {code: B}", *steps])


def wide(predicates):
    names = [f"p{number}" for number in range(predicates - 2)]
    entries = (f"  {name}: {{code: A}}" for name in names)
    return "code: ADMIT", "\n".join([f"expr: or({', '.join(names)})", *entries])


def windows(count, has=""):
    more = (
        f"  w{number}: {{end: trigger, {CLOSED}, has: {{{has}}}}}" for number in range(count - 1)
    )
    return "windows:", "\n".join(["windows:", *more])


@pytest.mark.parametrize(
    ("edit", "limit"),
    [
        (chain, 50),
        (wide, 500),
        (windows, 50),
        (lambda days: ("24h", f"{days}d"), 73_050),
        (lambda length: ("24h", "1h".zfill(length - len("start + "))), 500),
        (lambda length: ("code: ADMIT", f"code: {{regex: {'A' * length}}}"), 100_000),
    ],
)
def test_a_task_at_a_limit_is_read_and_one_past_it_is_refused(read, edit, limit):
    assert read(*edit(limit)).trigger == "admit"
    with pytest.raises(TokenloomError, match="the limit of"):
        read(*edit(limit + 1))


def test_too_many_constraints_are_refused(read):
    has = ", ".join(f"p{number}: '(1,)'" for number in range(250))
    with pytest.raises(TokenloomError, match="limit of 500 constraints"):
        read(*windows(3, has))
