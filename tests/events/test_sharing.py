import re
import subprocess
import sys

import polars as pl
import pytest

from tests.events.tiny import after, by_tuned_path, event, spell, tuned, write
from tokenloom import Tokenizer, TokenloomError
from tokenloom.events import sharing
from tokenloom.events.tokenizer_file import read_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::tokenloom.support.errors.TokenloomWarning")
SUBJECTS = [f"s{n}" for n in range(9)]
TRAIN = dict.fromkeys(SUBJECTS, "train")


def share(source, output, least=3):
    command = ["share", source, "--min-subjects", str(least), "-o", output]
    return subprocess.run(
        [sys.executable, "-m", "tokenloom", *command], capture_output=True, text=True
    )


@pytest.fixture
def original(tmp_path):
    """K has three subjects to a bin. One subject has all of NA's top bin, and all of RARE."""
    events = [event("K", value=n, subject=s) for n, s in enumerate(SUBJECTS)]
    events += [event("K", value=8, subject="s8")]
    events += [event("NA", value=130 + n, subject=s) for n, s in enumerate(SUBJECTS)]
    events += [event("NA", value=177.25, subject="s0")] * 6
    events += [event("RARE", value=41.5 + n, subject="s1") for n in range(30)]
    events += [event("NOTE", text="Ada Lovelace", subject="s2")] * 17
    tokenizer = Tokenizer(processed_data_home=write(tmp_path / "home", events, TRAIN), n_bins=3)
    tokenizer.save_all()
    return tokenizer


def test_nothing_in_a_shared_file_rests_on_few_subjects(original, tmp_path):
    done = share(tmp_path / "home" / "tokenizer.yaml", path := tmp_path / "shared.yaml")
    assert "Withheld 5 of 13 words" in done.stdout
    assert "1 lost their breaks and 1 had small bins merged" in done.stdout
    assert not re.search(r"RARE|Lovelace|177|NA_Q2", path.read_text())
    shared = Tokenizer.load(path)
    assert len(shared) == len(original)
    kept = shared.lookup.filter(~pl.col("to_tokenize").str.starts_with("WITHHELD//"))
    before = original.lookup.join(kept, on="token", how="semi", maintain_order="left")
    assert kept.equals(before.with_columns(pl.col("count") // 3 * 3))
    assert shared.lookup["count"].min() >= 3
    assert shared.lookup["count"].null_count() == 6

    values = [("K", 0), ("K", 8), ("NA", 130), ("NA", 177.25), ("RARE", 50)]
    events = [event(code, after(hours=n), value) for n, (code, value) in enumerate(values)]
    shared.processed_data_home = write(tmp_path / "other", events)
    words = spell(shared, by_tuned_path(shared))["a"]
    assert words == ["BOS", "K_Q0", "K_Q2", "NA_Q0", "NA_Q1", "UNK", "EOS"]

    share(path, again := tmp_path / "again.yaml")
    assert again.read_text() == path.read_text()


def test_a_small_first_bin_joins_the_one_above(tmp_path):
    events = [event("K", value=-7.75 - n, subject="s0") for n in range(9)]
    events += [event("K", value=n, subject=s) for n, s in enumerate(SUBJECTS)]
    folder = write(tmp_path / "home", events, TRAIN)
    Tokenizer(processed_data_home=folder, n_bins=2).save_all()
    share(folder / "tokenizer.yaml", tmp_path / "shared.yaml")
    shared = Tokenizer(processed_data_home=folder).load(tmp_path / "shared.yaml")
    assert shared.bins.rows() == [("K", float("-inf"))]
    assert set(spell(shared, by_tuned_path(shared))["s0"]) == {"BOS", "K_Q1", "EOS"}
    shared.save_all()  # with its transfer report


def test_one_subject_is_enough_to_change_nothing(original, tmp_path):
    share(tmp_path / "home" / "tokenizer.yaml", tmp_path / "shared.yaml", least=1)
    assert Tokenizer.load(tmp_path / "shared.yaml").fingerprint == original.fingerprint


def test_the_original_is_never_overwritten_and_subject_counts_are_needed(original, tmp_path):
    path = tmp_path / "home" / "tokenizer.yaml"
    assert "is the original" in share(path, path).stderr
    assert "is no tokenizer" in share(path, path.with_name("meds.parquet")).stderr
    path.write_text(re.sub(r"subjects:\n(  .*\n){3}", "", path.read_text()))
    done = share(path, tmp_path / "shared.yaml")
    assert done.returncode == 1
    assert "does not say how many subjects" in done.stderr


def test_timelines_are_read_and_combined_only_under_their_own_tokenizer(original, tmp_path):
    home, other = tmp_path / "home", write(tmp_path / "other", [event("K", value=1)])
    frozen = Tokenizer(processed_data_home=other).load(home / "tokenizer.yaml")
    frozen.save_all()
    both = original.read_timelines(home, other / "tokens_times.parquet").collect()
    assert both["source"].to_list() == [0] * 9 + [1]
    assert original.decode(both["tokens"][-1]) == ["BOS", "K_Q0", "EOS"]

    Tokenizer(processed_data_home=other).save_all()
    with pytest.raises(TokenloomError, match=r"other.tokens_times.parquet was made by another"):
        original.read_timelines(home, other)
    both.write_parquet(unmarked := tmp_path / "unmarked.parquet")
    with pytest.raises(TokenloomError, match="does not record its tokenizer"):
        original.read_timelines(unmarked)


def test_timelines_in_different_zones_are_not_mixed_silently(original, tmp_path):
    other = write(tmp_path / "other", [event("K", value=1)], zone="Asia/Tokyo")
    Tokenizer(processed_data_home=other).load(tmp_path / "home" / "tokenizer.yaml").save_all()
    with pytest.raises(TokenloomError, match="Read them apart"):
        original.read_timelines(tmp_path / "home", other)


def test_a_transferred_tokenizer_follows_the_targets_wall_clock(tmp_path):
    day = [event("K"), event("K", after(hours=24))]
    source = tuned(write(tmp_path / "home", day, zone="America/Chicago"), insert_clocks=True)
    frozen = Tokenizer.from_yaml(source.tokenizer.to_yaml())
    frozen.processed_data_home = write(tmp_path / "other", day, zone="Asia/Kolkata")
    _, tokens, times = by_tuned_path(frozen).row(0)
    clocks = [(w, t) for w, t in zip(frozen.decode(tokens), times, strict=True) if "CLCK" in w]
    assert [(word, time.strftime("%H:%M%z")) for word, time in clocks] == [
        (f"CLCK//{hour}", f"{hour}:00+0530") for hour in ("20", "00", "04", "08", "12", "16")
    ]


@pytest.mark.parametrize(
    "settings", [{}, {"fused": False}, {"fall_back_to_code": True}, {"code_parts": {"DX//*": [1]}}]
)
def test_a_total_does_not_give_a_withheld_count_away(tmp_path, settings):
    """Whether one subject or two have the rare word, the copy is the same."""
    copies = []
    for rare in (1, 2):
        folder = tmp_path / str(rare)
        texts = {f"s{n}": "common" if n < 6 else "rare" for n in range(6 + rare)}
        events = [event("DX//E1", text=text, subject=s) for s, text in texts.items()]
        write(folder, events, dict.fromkeys(texts, "train"))
        Tokenizer(processed_data_home=folder, **settings).save_all()
        copy = sharing.share(read_tokenizer(folder / "tokenizer.yaml"), 3, "it").tokenizer
        copies.append((copy.lookup.words, copy.lookup.counts, copy.lookup.subjects))
    assert copies[0] == copies[1]


def test_unfused_values_do_not_read_as_low_once_their_breaks_are_gone(tmp_path):
    events = [event("K", value=n, subject=s) for n, s in enumerate(SUBJECTS)]
    events += [event("FEW", value=n, subject=s) for n, s in enumerate(SUBJECTS[:4])]
    folder = write(tmp_path / "home", events, TRAIN)
    Tokenizer(processed_data_home=folder, n_bins=3, fused=False).save_all()
    share(folder / "tokenizer.yaml", tmp_path / "shared.yaml")
    shared = Tokenizer.load(tmp_path / "shared.yaml")
    shared.processed_data_home = write(tmp_path / "other", [event("FEW", value=99)])
    assert spell(shared, by_tuned_path(shared))["a"] == ["BOS", "FEW", "EOS"]
