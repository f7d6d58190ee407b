import random
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.events.tiny import NOON, after, event, write, write_splits
from tests.training.woven import WORDS, Weave, corpus, tokenize
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.stored import require_made_by
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.training.notes.tracing import Trace, trace
from tokenloom.training.notes.weaving import note_pieces

STAY = [event("A"), event("B", after(hours=1)), event("C", after(hours=2))]


def woven(tmp_path, notes, events=STAY, stored=None, written=None, max_tokens=8):
    folder = write(tmp_path / "events", events, **stored or {})
    sources = [corpus(tmp_path / "notes", notes, **written or {})]
    return Weave(folder, tokenize(folder), sources, tmp_path / "out", max_tokens)


def test_a_note_follows_the_events_of_its_instant_and_precedes_the_end(tmp_path):
    times = [after(hours=2), after(minutes=30), NOON]
    run = woven(tmp_path, list(zip("aaa", times, ["rash", "no cough", "fever"], strict=True)))
    assert run.spelled() == "BOS A < fever > < no cough > B C < rash > EOS"
    assert run.column("times") == [NOON] * 5 + [times[1]] * 4 + [after(hours=1)] + [times[0]] * 5
    assert run.notices == {}
    require_made_by(run.folder / "tokens_times.parquet", run.learned.fingerprint)
    assert {path.suffix for path in run.folder.iterdir()} == {".parquet"}


def test_every_note_is_woven_or_counted(tmp_path):
    notes = [
        ("a", None, "fever"),
        ("z", NOON, "fever"),
        (None, NOON, "fever"),
        ("a", NOON, " "),
        ("b", NOON, "fever"),
        ("a", after(hours=2, microseconds=1), "fever"),
        ("a", after(days=-1), "rash"),
        ("a", after(days=-2), "no mild pain cough"),
    ]
    run = woven(tmp_path, notes, [*STAY, event("A", None, subject="b")], max_tokens=2)
    assert (run.spelled(), run.spelled("b")) == ("BOS A < no mild > < rash > B C EOS", "BOS A EOS")
    assert run.column("times")[:9] == [NOON] * 9
    assert run.notices == {
        "notes_without_time": 1,
        "notes_of_unknown_subjects": 2,
        "notes_without_text": 1,
        "notes_of_untimed_subjects": 1,
        "notes_after_last_event": 1,
        "notes_before_first_event": 2,
        "cut_notes": 1,
    }
    totals = [run.counts[name] for name in ("notes", "woven_notes", "note_tokens", "cut_subwords")]
    assert totals == [8, 2, 7, 2]


def test_simultaneous_notes_go_by_corpus_then_row(tmp_path):
    folder = write(tmp_path / "events", STAY)
    first = corpus(tmp_path / "z", [("a", NOON, "rash"), ("a", NOON, "cough")])
    second = corpus(tmp_path / "y", [("a", NOON, "fever")])
    run = Weave(folder, tokenize(folder), [first, second], tmp_path / "out")
    assert run.spelled() == "BOS A < rash > < cough > < fever > B C EOS"
    assert trace(run.folder, "a", 9) == Trace("y", "n0", 1, 0, 5)


def test_a_finer_time_is_rounded_up_and_keeps_its_order(tmp_path):
    notes = [("a", after(microseconds=2), "rash"), ("a", after(microseconds=1), "fever")]
    run = woven(tmp_path, notes, stored={"unit": "ms"})
    assert run.spelled() == "BOS A < fever > < rash > B C EOS"
    assert run.column("times")[2:8] == [after(milliseconds=1)] * 6


def test_a_time_beyond_the_events_unit_does_not_wrap(tmp_path):
    notes = [("a", datetime(2700, 1, 1), "rash"), ("a", after(hours=1), "fever")]
    run = woven(tmp_path, notes, stored={"unit": "ns"})
    assert run.spelled() == "BOS A B < fever > C EOS"


def test_a_naive_time_is_read_on_the_events_clock_and_never_early(tmp_path):
    # Chicago shows 01:30 twice on this day: at 06:30 and 07:30 UTC.
    events = [event(code, datetime(2024, 11, 3, 5 + n)) for n, code in enumerate("ABCD")]
    notes = [("a", datetime(2024, 11, 3, n, 30), WORDS[n]) for n in (0, 1)]
    run = woven(tmp_path, notes, events, stored={"zone": "America/Chicago"})
    assert run.spelled() == "BOS A < fever > B C < cough > D EOS"


def test_zoned_times_are_compared_as_instants(tmp_path):
    notes = [("a", after(hours=1), "fever")]
    run = woven(tmp_path, notes, stored={"zone": "Asia/Tokyo"}, written={"zone": "Europe/Paris"})
    assert run.spelled() == "BOS A B < fever > C EOS"


def test_a_zoned_note_among_naive_events_is_refused(tmp_path):
    with pytest.raises(TokenloomError, match='"notes" have a time zone'):
        woven(tmp_path, [("a", NOON, "fever")], written={"zone": "UTC"})


def test_ids_match_as_text(tmp_path):
    stored = {"ids": pl.Int64, "splits": {7: "train"}}
    notes = [("7", NOON, "fever"), ("007", NOON, "rash")]
    run = woven(tmp_path, notes, [event("A", subject=7)], stored)
    assert run.spelled(7) == "BOS A < fever > EOS"
    assert trace(run.folder, 7, 3) == trace(run.folder, "7", 3) == Trace("notes", "n0", 1, 0, 5)


def test_optional_columns_keep_step(tmp_path):
    folder = write(tmp_path / "events", [event("A", value=2.5), event("B", after(hours=2))])
    write_splits(folder, {"a": "train"}, end_time=[after(hours=3)])
    learned = tokenize(folder, include_numeric_values=True, include_hours_to_end_time=True)
    sources = [corpus(tmp_path / "notes", [("a", after(minutes=30), "fever")])]
    run = Weave(folder, learned, sources, tmp_path / "out")
    assert run.column("numeric_values") == [None, 2.5, None, None, None, None, None]
    assert run.column("hours_to_end_time") == [3, 3, 2.5, 2.5, 2.5, 1, 1]


def test_each_position_traces_to_its_raw_text(tmp_path):
    raw = "  No\u00a0\u00a0FEVER"
    run = woven(tmp_path, [("a", NOON, raw)])
    found = [trace(run.folder, "a", position) for position in range(9)]
    assert found[:3] == [None, None, Trace("notes", "n0")]
    assert [raw[each.raw_start : each.raw_end] for each in found[3:5]] == ["No", "FEVER"]
    assert found[5:] == [Trace("notes", "n0"), None, None, None]
    for subject, position, message in [
        ("a", 9, "0 to 8"),
        ("a", -1, "0 to 8"),
        ("z", 0, "no such"),
    ]:
        with pytest.raises(TokenloomError, match=message):
            trace(run.folder, subject, position)
    with pytest.raises(TokenloomError, match="has no note_tokens"):
        trace(tmp_path / "events", "a", 0)


def test_with_no_usable_note_the_timelines_stay_plain(tmp_path):
    run = woven(tmp_path, [("a", None, "")])
    assert (run.spelled(), trace(run.folder, "a", 1)) == ("BOS A B C EOS", None)


def test_parts_that_do_not_belong_together_are_refused(tmp_path):
    folder, notes = write(tmp_path / "events", STAY), [("a", NOON, "fever")]
    sources = [corpus(tmp_path / "one", notes), corpus(tmp_path / "two", notes, words=["fever"])]
    with pytest.raises(TokenloomError, match="different subword vocabularies"):
        note_pieces(sources)
    run = Weave(folder, tokenize(folder), sources[:1], tmp_path / "out")
    with pytest.raises(TokenloomError, match="holds notes already"):
        Weave(run.folder, run.learned, sources[:1], tmp_path / "again")
    other = tokenize(write(tmp_path / "other", [event("Z")]))
    with pytest.raises(TokenloomError, match="another tokenizer"):
        Weave(folder, other, sources[:1], tmp_path / "again")


def random_events(rng, first, last, count):
    return [
        event(
            rng.choice("ABC"), after(minutes=30 * rng.randint(first, last)), rng.random(), None, s
        )
        for s in rng.choices("abcdef", k=count)
    ]


def random_notes(rng, first, last, count):
    return [
        (s, after(minutes=15 * rng.randint(first, last)), " ".join(rng.choices(WORDS, k=n % 6)))
        for n, s in enumerate(rng.choices("abcdefz", k=count))
    ]


def tokens_where(timelines, condition):
    return timelines.explode(pl.exclude("subject_id")).filter(condition)


@pytest.mark.parametrize("seed", range(8))
def test_notes_leave_the_events_alone_and_the_future_leaves_the_past_alone(tmp_path, seed):
    rng = random.Random(seed)
    compute = Compute(threads=2, rows_per_task=rng.choice([8, 40, 1000]))
    stored = {"unit": rng.choice(["ms", "us", "ns"]), "splits": dict.fromkeys("abcdef", "train")}
    cut, events = after(hours=5), random_events(rng, 0, 10, 20)
    going_on = [event("A", after(hours=6), subject=subject) for subject in "abc"]
    folder = write(tmp_path / "events", events + going_on, **stored)
    settings = dict.fromkeys(["insert_clocks", "insert_spacers", "include_numeric_values"], True)
    learned = tokenize(folder, compute, fused=seed % 2 == 0, **settings)
    past = random_notes(rng, -4, 20, 40)

    def run(name, events):
        notes = list(past)
        for note in random_notes(rng, 21, 40, 30):
            notes.insert(rng.randint(0, len(notes)), note)
        sources = [corpus(tmp_path / name, notes)]
        made = Weave(events, learned, sources, tmp_path / f"{name}_out", 3, compute)
        span = made.learned.notes
        assert_frame_equal(
            tokens_where(made.timelines, pl.col("tokens") < span.first),
            tokens_where(pl.read_parquet(events / "tokens_times.parquet"), True),
        )
        for subject, tokens, times in made.timelines["subject_id", "tokens", "times"].rows():
            assert times == sorted(times)
            assert [learned.lookup.words[tokens[n]] for n in (0, -1)] == ["BOS", "EOS"]
            own = [
                note for note in notes if note[0] == subject and note[2] and note[1] <= times[-1]
            ]
            wanted = [
                (made.learned.lookup.token(f"NOTE//{word}"), max(time, times[0]))
                for _, time, said in sorted(own, key=lambda note: note[1])
                for word in ["START", *(f":{word}" for word in said.split()[:3]), "END"]
            ]
            assert [
                pair for pair in zip(tokens, times, strict=True) if pair[0] >= span.first
            ] == wanted
        return tokens_where(made.timelines, pl.col("times") <= cut)

    before = run("first", folder)
    assert before["tokens"].max() > len(learned.lookup)
    assert_frame_equal(run("other_notes", folder), before)

    later = write(tmp_path / "later", events + random_events(rng, 11, 30, 9) + going_on, **stored)
    tokenize_folder(later, learned, compute)
    still_there = pl.col("subject_id").is_in(list("abc"))
    assert_frame_equal(run("other_events", later).filter(still_there), before.filter(still_there))
