import json

import pytest

from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.text.config import (
    CLEANING_KEYS,
    PreprocessConfiguration,
    apply_profile,
    config_as_json,
    load_text_config,
)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lower_case": False}, 'Did you mean "lowercase"'),
        ({"tokenizer_name": "unicod"}, 'Did you mean "unicode"'),
        ({"cleaning_profile": "clasic"}, 'Did you mean "classic"'),
        ({"max_char_run": 0}, "max_char_run"),
        ({"minimum_token_frequency": True}, "expected a number"),
        ({"url_sentinel": "a link"}, "no space"),
        ({"url_sentinel": ""}, "visible characters"),
        ({"special_tokens": {"pad": "<PAD>"}}, '"unk" is needed'),
        ({"special_tokens": {"unk": "?", "pad": "?"}}, "same string"),
        ({"encoding": "base64"}, "no text encoding"),
        ({"sentence_short_forms": "Hx."}, "expected a list"),
    ],
)
def test_a_mistake_names_its_cause(settings, message):
    with pytest.raises(TokenloomError, match=message):
        PreprocessConfiguration(**settings)


def test_a_file_equals_the_same_keywords(tmp_path):
    path = tmp_path / "notes.yaml"
    path.write_bytes(b"\xef\xbb\xbfunicode_normalisation_form: nfkc\r\nlowercase: no\r\n")
    assert load_text_config(path) == PreprocessConfiguration(
        unicode_normalisation_form="NFKC", lowercase=False
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lowercase: true\nstrip_acents: true", "line 2, strip_acents"),
        ("- a", "lines of key: value"),
        ("sentence_language: no", 'line 1, sentence_language.*"no"'),
    ],
)
def test_a_mistake_in_a_file_names_its_place(tmp_path, content, message):
    path = tmp_path / "notes.yaml"
    path.write_text(content)
    with pytest.raises(TokenloomError, match=rf"notes\.yaml.*{message}"):
        load_text_config(path)


@pytest.mark.parametrize("name", ["subword_cooperative", "subword_safe", "cooperative"])
def test_the_cooperative_profile_needs_subwords(name):
    config = PreprocessConfiguration(cleaning_profile=name, replace_numbers=True)
    with pytest.warns(TokenloomWarning, match="classic"):
        assert apply_profile(config) == PreprocessConfiguration(replace_numbers=True)
    before, after = (
        config_as_json(config),
        config_as_json(apply_profile(config, with_subwords=True)),
    )
    assert {key for key in before if before[key] != after[key]} == {
        *("lowercase", "strip_accents", "remove_punctuation"),
        *("replace_urls", "replace_emails", "replace_numbers"),
    }


def test_settings_survive_json():
    config = PreprocessConfiguration(sentence_short_forms=["Hx."], tokenizer_name="unicode")
    assert load_text_config(json.loads(json.dumps(config_as_json(config)))) == config


def test_a_callable_is_stored_by_name():
    stored = config_as_json(PreprocessConfiguration(tokenizer_name=str.split))
    assert stored["tokenizer_callable"] == "str.split"
    assert "tokenizer_name" not in stored


def test_cleaning_keys_take_in_breaks_but_not_words():
    assert {"lowercase", "sentence_short_forms", "record_paragraph_offsets"} <= set(CLEANING_KEYS)
    assert not {"tokenizer_name", "minimum_token_frequency"} & set(CLEANING_KEYS)


def test_a_config_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "text.yaml").write_text("lowercase: false")
    assert not load_text_config("~/text.yaml").lowercase
