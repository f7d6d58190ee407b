import re

import pytest

from tests.docs.pages import DOCS, blocks
from tokenloom import text
from tokenloom.text.training import TrainingSettings

WITH_EXAMPLES = [
    "text",
    "cleaning",
    "clinical-notes",
    "subwords",
    "tokenizers",
    "training-tokenizers",
    "keemena",
]
REFERENCE = [*WITH_EXAMPLES[:-1], "documents", "segmenting", "text-for-models"]


def code_words(pages):
    manual = "".join((DOCS / f"{page}.md").read_text("utf-8") for page in pages)
    prose = re.sub(r"```.*?```", "", manual, flags=re.DOTALL)
    return set(re.findall(r"[\w<>]+", " ".join(re.findall(r"`([^`]+)`", prose))))


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_python_examples_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = [block.text for block in blocks(f"{page}.md") if block.language == "python"]
    assert any("assert" in example for example in examples)
    exec("\n".join(examples), {})


def test_every_setting_and_public_name_is_in_the_manual():
    models = [text.PreprocessConfiguration, text.SubwordOptions, text.FilesSpec, TrainingSettings]
    settings = {key for model in models for key in model.model_fields}
    settings = {re.sub(r"^record_\w+_offsets$", "record_<level>_offsets", key) for key in settings}
    assert not (settings | set(text.__all__)) - code_words(REFERENCE)


@pytest.mark.parametrize(
    ("settings", "raw", "cleaned"),
    [
        ({}, "www.example.org example.org a\u200bb +$", "<URL> exampleorg ab +$"),
        ({"replace_emails": False, "remove_punctuation": False}, "a@b.org", "a@b.org"),
        ({"emoji_handling": "sentinel"}, "🩺🩺", "<EMOJI><EMOJI>"),
        ({"replace_numbers": True, "keep_number_decimal": True}, "3.5 1,234", "<NUM>.<NUM> <NUM>"),
        ({"replace_numbers": True, "keep_number_commas": True}, "1,234", "<NUM>,<NUM>"),
    ],
)
def test_cleaning_differs_from_keemena_as_its_page_says(settings, raw, cleaned):
    assert text.clean_documents([raw], settings) == [cleaned]
