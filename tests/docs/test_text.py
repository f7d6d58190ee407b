"""The examples on the pages about text, and that the pages name all of `tokenloom.text`."""

import re

import pytest

from tests.docs.pages import DOCS, FENCE, blocks, follow
from tokenloom import text

REFERENCE = ["reference/text.md", "reference/subwords.md"]


@pytest.mark.parametrize("page", ["concepts/text.md", "reference/text.md", "reference/peers.md"])
def test_the_python_examples_hold(page, tmp_path):
    assert any("assert" in block.text for block in blocks(page))
    follow(page, tmp_path, skip={"tokenloom"})


@pytest.mark.slow
def test_the_examples_of_subwords_hold_from_a_bundle_to_tensors(tmp_path):
    names = follow("reference/subwords.md", tmp_path)
    assert len(names["packed"].subject_ids) == 20


def test_every_public_name_is_in_the_reference():
    prose = FENCE.sub("", "".join((DOCS / page).read_text("utf-8") for page in REFERENCE))
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))
    assert not {*text.__all__, *text.FilesSpec.model_fields} - named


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
