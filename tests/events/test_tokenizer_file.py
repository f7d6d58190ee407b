import pytest

from tests.events.tiny import event, write
from tokenloom import Tokenizer, TokenloomError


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
        ("created_dttm", "other", "cut short"),
    ],
)
def test_an_edit_that_would_change_tokens_is_refused(saved, old, new, message):
    assert old in saved
    with pytest.raises(TokenloomError, match=message):
        Tokenizer.from_yaml(saved.replace(old, new))
