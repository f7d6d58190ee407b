import pytest

from tests.events.tiny import event, write
from tokenloom import TokenloomError
from tokenloom.events.engine import jobs
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.note_range import with_notes
from tokenloom.events.settings import load_settings
from tokenloom.events.sharing import share
from tokenloom.events.tokenizer_file import from_yaml, to_yaml
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute

PIECES = ["a", "START", "Ġno: \n"]


@pytest.fixture
def plain(tmp_path):
    return tokenize_folder(write(tmp_path / "home", [event("X")]), load_settings(), Compute())[0]


def test_notes_follow_the_event_words_and_an_extension_follows_them(plain, tmp_path):
    learned = from_yaml(to_yaml(with_notes(plain, PIECES, 8), True), "text")
    words = (*plain.lookup.words, "NOTE//START", "NOTE//END", *(f"NOTE//:{p}" for p in PIECES))
    assert (learned.lookup.words, learned.notes.first, learned.notes.end) == (words, 4, 9)
    assert len({each.fingerprint for each in (plain, learned, with_notes(learned, PIECES, 9))}) == 3

    other = [Collated.in_folder(write(tmp_path / "other", [event("A")]))]
    wider, _ = jobs.extend_lookup(learned, other, learned.bins, Compute())
    assert (wider.lookup.words, wider.notes) == ((*words, "A"), learned.notes)
    assert with_notes(wider, PIECES, 8).fingerprint == wider.fingerprint


def test_another_or_an_edited_vocabulary_is_refused(plain):
    learned = with_notes(plain, PIECES, 8)
    with pytest.raises(TokenloomError, match="another subword vocabulary"):
        with_notes(learned, ["b"], 8)
    with pytest.raises(TokenloomError, match="notes does not match lookup"):
        from_yaml(to_yaml(learned, True).replace("NOTE//:a", "NOTE//:b"), "text")


def test_pieces_are_neither_shared_nor_reported_as_codes(plain, tmp_path):
    learned = with_notes(plain, PIECES, 8)
    assert "NOTE//" not in to_yaml(share(learned, 1, "text").tokenizer, False)
    tokenize_folder(tmp_path / "home", learned, Compute())
    assert "NOTE//" not in (tmp_path / "home" / "transfer_report.json").read_text()
