"""Which events are an outcome or a trigger: by their own words, whatever training saw."""

import random
from fnmatch import fnmatchcase

import polars as pl
import pytest

from tests.events.tiny import after, event, write
from tests.training.test_label_times import labels, warnings
from tests.training.test_labels import HOUR, stay, tokenized, winnow
from tokenloom import Tokenizer
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.training.labels import search

HEPARIN = "RX//heparin"


def heparin(folder, forms, code=HEPARIN, **options):
    """A subject for each pair of a dose and a text, given at 30 hours."""
    events = [
        each
        for name, form in zip("abc", forms, strict=False)
        for each in [*stay(name, HR=[0, 40]), event(code, after(hours=30), *form, name)]
    ]
    write(folder, events, {"a": "train", "b": "held_out", "c": "held_out"})
    tokenize_folder(folder, load_settings(n_bins=1, **options), Compute())


def test_an_outcome_that_only_the_tokenizer_knows_is_a_warning(tmp_path):
    heparin(tmp_path, [(None, None)])
    assert "absent_outcomes" not in warnings(winnow(tmp_path, outcome_tokens=[HEPARIN]))
    learned = (tmp_path / "tokenizer.yaml").rename(tmp_path / "learned.yaml")
    write(tmp_path, stay("a", HR=[0, 40]), {"a": "train"})
    frozen = Tokenizer(processed_data_home=tmp_path).load(learned)
    frozen.save_all()
    warning = warnings(winnow(tmp_path, outcome_tokens=[HEPARIN, "HR"]))["absent_outcomes"]
    assert (warning.count, f'"{HEPARIN}"' in warning.message) == (1, True)


@pytest.mark.parametrize("options", [{}, {"fall_back_to_code": True}])
def test_a_bare_code_warns_of_its_dosed_and_text_events(tmp_path, options):
    heparin(tmp_path, [(None, None), (5000, None), (None, "iv")], **options)
    for config, kind in [
        (lambda word: {"outcome_tokens": [word]}, "partly_matched_outcomes"),
        (
            lambda word: {"outcome_tokens": ["HR"], "threshold": {"first_occurrence": word}},
            "partly_matched_trigger",
        ),
    ]:
        labelled = winnow(tmp_path, **config(HEPARIN))
        warning = warnings(labelled)[kind]
        assert (labelled.counts["positive_labels"], warning.count) == (1, 2)
        assert '"RX//heparin*"' in warning.message
        labelled = winnow(tmp_path, **config("RX//heparin*"))
        assert (labelled.counts["positive_labels"], warnings(labelled)) == (3, {})


@pytest.mark.parametrize("options", [{}, {"fall_back_to_code": True}])
def test_a_code_that_is_never_bare_is_no_outcome_or_trigger(tmp_path, options):
    heparin(tmp_path, [(5000, None), (None, "iv")], **options)
    labelled = winnow(tmp_path, outcome_tokens=[HEPARIN])
    assert (labelled.outcomes, list(warnings(labelled))) == ([], ["partly_matched_outcomes"])
    with pytest.raises(TokenloomError, match=r'match "RX//heparin\*"'):
        winnow(tmp_path, threshold={"first_occurrence": HEPARIN})


@pytest.mark.parametrize(
    ("code", "pattern", "wider"),
    [
        ("K", "K_Q0", "K_Q0*"),
        ("K", "K_high", "K*_high"),
        ("RX//heparin", "*//heparin", "RX//heparin*"),
        ("BP//mm[Hg]", "BP//mm[Hg]", "BP//mm[[]Hg]*"),
    ],
)
def test_the_pattern_that_is_named_matches_the_missed_events(tmp_path, code, pattern, wider):
    heparin(tmp_path, [(1, "high")], code)
    (warning,) = warnings(winnow(tmp_path, outcome_tokens=[pattern])).values()
    assert f'"{wider}"' in warning.message
    labelled = winnow(tmp_path, outcome_tokens=[wider])
    assert (labelled.outcomes, warnings(labelled)) == ([f"{code}_Q0_high"], {})


def test_unfused_a_code_is_one_outcome_in_every_form(tmp_path):
    heparin(tmp_path, [(None, None), (5000, None), (None, "iv")], fused=False)
    labelled = winnow(tmp_path, outcome_tokens=[HEPARIN])
    assert (labelled.counts["positive_labels"], warnings(labelled)) == (3, {})


def test_inserted_words_stay_outcomes_where_tokens_fall_back(tmp_path):
    tokenized(tmp_path, stay(HR=[0, 30]), fall_back_to_code=True, insert_spacers=True)
    winnow(tmp_path, outcome_tokens=["EOS", "TIME//*"])
    assert labels(tmp_path, "outcome", "value") == [("EOS", True), ("TIME//1d-3d", True)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_labels_follow_from_the_events_whatever_training_saw(tmp_path, monkeypatch, seed):
    """With one bin, no word's spelling is learned, so the right labels need no tokenizer."""
    if seed % 2:
        monkeypatch.setattr(search, "_ROWS_PER_SEARCH", 1)
    draw, names, fused = random.Random(seed), "abcdef", seed % 3 > 0
    forms = [
        (code, dose, text)
        for code in ("RX", "RX_iv", "K", "MEDS_DEATH")
        for dose in (None, 1)
        for text in (None, "iv")
        if code != "MEDS_DEATH" or not (dose or text)
    ]
    records = {
        name: [(0, "HR", None, None)]
        + [(draw.randint(1, 60), *draw.choice(forms)) for _ in range(draw.randint(3, 8))]
        for name in names
    }
    records["a"].append((1, "RX", None, None))  # so that every trigger is present
    trigger = [None, "RX", "RX*", None][seed // 3 % 4]
    patterns = draw.choice([["RX"], ["RX_iv", "K"], ["RX*", "MEDS_DEATH"], ["*iv", "*Q0"]])

    def words(*form):
        code, dose, text = form
        parts = [part for part in (code, dose and "Q0", text) if part]
        return ["_".join(parts)] if fused else parts

    subjects, future, past = set(), {}, set()
    for name, record in records.items():
        timed = sorted((hour, word) for hour, *form in record for word in words(*form))
        if trigger:
            cut = min((hour for hour, word in timed if fnmatchcase(word, trigger)), default=None)
        else:
            cut = 24 if timed[-1][0] > 24 else None
        if cut is None:
            continue
        before = [(hour, word) for hour, word in timed if hour < cut + bool(trigger)]
        if any(word == "MEDS_DEATH" for _, word in before):
            continue
        subjects.add(name)
        for hour, word in timed:
            if any(fnmatchcase(word, pattern) for pattern in patterns):
                if (hour, word) in before:
                    past.add((name, word))
                elif hour <= cut + 20:
                    future.setdefault((name, word), (hour - cut) * HOUR)

    events = [
        event(code, after(hours=hour), dose, text, name)
        for name, record in records.items()
        for hour, code, dose, text in record
    ]
    for fall_back in (False, fused):
        training = draw.sample(names, draw.randint(1, 3))
        write(tmp_path, events, {n: "train" if n in training else "held_out" for n in names})
        options = load_settings(
            n_bins=1,
            fused=fused,
            fall_back_to_code=fall_back,
            bin_codes_without_breaks=draw.random() < 0.6,
            min_training_ct=draw.choice([0, 2, 3]),
            min_training_subjects=draw.choice([0, 2]),
        )
        tokenize_folder(tmp_path, options, Compute())
        threshold = {"first_occurrence": trigger} if trigger else {"duration_s": 24 * HOUR}
        winnow(tmp_path, 20 * HOUR, outcome_tokens=[*patterns, "HR"], threshold=threshold)
        found = pl.read_parquet(tmp_path / "labels.parquet")
        assert set(found["subject_id"]) == subjects
        found = found.filter(pl.col("outcome") != "HR")
        waits = found.filter("value").select("subject_id", "outcome", "seconds_to_outcome")
        assert {(name, word): wait for name, word, wait in waits.rows()} == future
        assert set(found.filter("in_past").select("subject_id", "outcome").rows()) == past
