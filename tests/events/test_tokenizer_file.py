import pytest
import yaml

from tests.events.tiny import event, write
from tokenloom import Tokenizer, TokenloomError
from tokenloom.support.errors import TokenloomWarning


@pytest.fixture
def saved(tmp_path):
    folder = write(tmp_path, [event("X", value=n) for n in range(20)], {"a": "train"})
    tokenizer = Tokenizer(processed_data_home=folder)
    tokenizer.save_all()
    return tokenizer.to_yaml()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_bins: 10", "n_bins: 3", "has 9 breaks, but its settings give 3 bins"),
        ('bins:\n  "X": [2.0,', 'bins: {}\nother:\n  "X": [2.0,', "counts but no breaks"),
        ("[2.0,", "[200.0,", r"line \d+.* breaks that rise"),
        ('"EOS": 2', '"EOS": 1', r"line \d+.* repeats the token 1 of line"),
        ('  "EOS": 2', '\t"EOS": 2', r"line \d+.* look for a tab"),
        ("format_version: 1", "format_version: 2", "format version 2"),
        ("created_dttm", "other", "cut short"),
    ],
)
def test_an_edit_that_would_change_tokens_is_refused(saved, old, new, message):
    assert old in saved
    with pytest.raises(TokenloomError, match=message):
        Tokenizer.from_yaml(saved.replace(old, new))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# from the north site\n{text}\n\n".encode(),
        lambda text: yaml.safe_dump(yaml.safe_load(text), indent=4).encode(),
        lambda text: text.replace("min_training_ct: 0", "min_training_ct: null").encode(),
    ],
)
def test_a_file_saved_another_way_is_the_same_tokenizer(saved, tmp_path, resave):
    (tmp_path / "resaved.yaml").write_bytes(resave(saved))
    assert Tokenizer.load(tmp_path / "resaved.yaml", done_training=False).to_yaml() == saved


def test_spacers_that_cocoa_would_label_otherwise_are_warned_of(saved):
    theirs = saved.replace("format_version: 1\n", "").replace("spacers: false", "spacers: true")
    assert Tokenizer.from_yaml(theirs).cfg.insert_spacers
    with pytest.warns(TokenloomWarning, match="spacers do not rise"):
        Tokenizer.from_yaml(theirs.replace("6mt+: 262980", "1m-5m: 1"))


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "tokenizer.yaml").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(TokenloomError, match="may have 1 GiB at most"):
        Tokenizer.load(path)
