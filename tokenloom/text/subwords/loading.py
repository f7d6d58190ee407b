"""Finding and loading a subword tokenizer."""

from pathlib import Path
from typing import Any

from tokenloom.text.subwords.options import BUILT_IN, is_local
from tokenloom.text.subwords.tokenizer import SubwordTokenizer


def load_tokenizer(source: Any, format: str | None = None) -> SubwordTokenizer:
    from tokenizers import Tokenizer

    from tokenloom.text.subwords.hugging_face import HuggingFaceTokenizer

    if isinstance(source, SubwordTokenizer):
        return source
    if isinstance(source, Tokenizer):
        return HuggingFaceTokenizer(source, "loaded Tokenizer", "hf_tokenizer_json")
    if source in BUILT_IN:
        loaded = Tokenizer.from_file(str(Path(__file__).parent / "builtin" / f"{source}.json"))
    elif is_local(source):
        loaded = Tokenizer.from_file(str(source))
    else:
        loaded = Tokenizer.from_pretrained(source)
    return HuggingFaceTokenizer(loaded, str(source), "hf_tokenizer_json")
