"""The work that `text_bundles` times, one piece to a process.

A contender imports its libraries and returns its work, so that only the work is timed. The work
returns the number of tokens that it made or, if its peer must give the same, a function that lists
their ids, starts and ends.
"""

import gzip
import hashlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

DOCUMENT_CHARACTERS = 2_000
PROFILE = "subword_cooperative"
MASKS = ("attention_mask", "type_ids", "special_tokens_mask")
TOKIE_BATCH = 128
EDGES = ("starts", "ends")

Work = Callable[[], Any]


def tokenloom_words(corpus: Path) -> Work:
    from tokenloom.text import get_raw_spans, preprocess_corpus

    documents = _read(corpus)
    return lambda: len(get_raw_spans(preprocess_corpus(documents), "word"))


def tokenizers_words(corpus: Path) -> Work:
    import numpy  # noqa: F401
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

    documents = _read(corpus)

    def work() -> int:
        tokenizer = Tokenizer(models.WordLevel(unk_token="<UNK>"))
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.NFD(), normalizers.Lowercase(), normalizers.StripAccents()]
        )
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        trainer = trainers.WordLevelTrainer(
            vocab_size=1 << 30, special_tokens=["<UNK>", "<PAD>"], show_progress=False
        )
        tokenizer.train_from_iterator(documents, trainer)
        return len(_into_numpy(tokenizer.encode_batch(documents))[0])

    return work


def tokenloom_subwords(corpus: Path, model: str) -> Work:
    from tokenloom import text
    from tokenloom.text.bundles.bundle import encoded_of
    from tokenloom.text.subwords import distinct_words  # noqa: F401 (it would load on first use)

    documents, config = _read(corpus), _with_subwords(model)

    def work() -> Any:
        bundle = text.preprocess_corpus(documents, config)
        text.get_subword_offsets(bundle)
        text.get_subword_attention_mask(bundle)
        text.get_subword_token_type_ids(bundle)
        text.get_subword_special_tokens_mask(bundle)
        ids = text.get_token_ids(bundle, "subword")
        # The offsets above index the normalised text. The library's index the cleaned one.
        return lambda: [ids, *(encoded_of(bundle).lists("subword", c).values for c in EDGES)]

    return work


def tokenizers_subwords(corpus: Path, model: str) -> Work:
    from tokenizers import Tokenizer

    cleaned, tokenizer = _cleaned(corpus, model), Tokenizer.from_pretrained(model)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda: _to_compare(*_into_numpy(tokenizer.encode_batch(cleaned), MASKS))


def tokie_subwords(corpus: Path, model: str) -> Work:
    """tokie gives offsets for one text at a time. It releases the GIL, so it gets threads."""
    import numpy as np
    import tokie
    from huggingface_hub import hf_hub_download

    from tokenloom.support.compute import available_cores

    cleaned = _cleaned(corpus, model)
    tokenizer = tokie.Tokenizer.from_json(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()

    def encode(first: int) -> list[Any]:
        texts = cleaned[first : first + TOKIE_BATCH]
        return _into_numpy(list(map(tokenizer.encode_with_offsets, texts)))

    def work() -> Work:
        with ThreadPoolExecutor(available_cores()) as pool:
            parts = list(pool.map(encode, range(0, len(cleaned), TOKIE_BATCH)))
        return _to_compare(*map(np.concatenate, zip(*parts, strict=True)))

    return work


def _cleaned(corpus: Path, model: str) -> list[str]:
    from tokenloom.text import clean_documents

    config = {"cleaning_profile": PROFILE, "subword": {"source": model}}
    return clean_documents(_read(corpus), config)


def _to_compare(ids: Any, offsets: Any, *_masks: Any) -> Work:
    return lambda: [ids, *offsets.T]


def tokenloom_streaming(corpus: Path, model: str | None = None) -> Work:
    from tokenloom.text import get_token_ids, preprocess_corpus_streaming

    level, config = ("subword", _with_subwords(model)) if model else ("word", None)
    return lambda: sum(
        len(get_token_ids(chunk, level)) for chunk in preprocess_corpus_streaming(corpus, config)
    )


def _with_subwords(model: str) -> Any:
    from tokenloom.text import PreprocessConfiguration, SubwordOptions, load_tokenizer

    subword = SubwordOptions(source=load_tokenizer(model))
    return PreprocessConfiguration(cleaning_profile=PROFILE, subword=subword)


def _into_numpy(encodings: Sequence[Any], masks: Sequence[str] = ()) -> list[Any]:
    """The ids, the offsets and the masks."""
    import numpy as np

    def values(name: str) -> Iterator[Any]:
        return chain.from_iterable(getattr(each, name) for each in encodings)

    ids = np.fromiter(values("ids"), np.int32)
    offsets = np.fromiter(chain.from_iterable(values("offsets")), np.int32, 2 * len(ids))
    flags = [np.fromiter(values(name), np.int8, len(ids)) for name in masks]
    return [ids, offsets.reshape(-1, 2), *flags]


def _read(corpus: Path) -> list[str]:
    with corpus.open(encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def write_corpus(dictionary: Path, megabytes: float, copies: int, path: Path) -> tuple[int, int]:
    """JSON Lines from the start of the dictionary. Returns its documents and bytes of text."""
    with gzip.open(dictionary, "rt", encoding="latin-1") as file:
        text = file.read(wanted := round(megabytes * 1e6))
    if len(text) < wanted:
        sys.exit(f"{dictionary} has only {len(text) / 1e6:.1f} MB of text.")
    documents = list(_cut_at_blank_lines(text))
    with path.open("w", encoding="utf-8") as lines:
        for copy in range(copies):
            for number, document in enumerate(documents):
                print(json.dumps({"id": f"{copy}-{number}", "text": document}), file=lines)
    return copies * len(documents), copies * len(text.encode())


def _cut_at_blank_lines(text: str) -> Iterator[str]:
    start = 0
    for blank in re.finditer(r"\n\n+", text):
        if blank.end() - start >= DOCUMENT_CHARACTERS:
            yield text[start : blank.end()]
            start = blank.end()
    if start < len(text):
        yield text[start:]


CONTENDERS: dict[str, Callable[..., Work]] = {
    contender.__name__: contender
    for contender in (
        tokenloom_words,
        tokenizers_words,
        tokenloom_subwords,
        tokenizers_subwords,
        tokie_subwords,
        tokenloom_streaming,
    )
}

if __name__ == "__main__":
    name, corpus, report, *model = sys.argv[1:]
    work = CONTENDERS[name](Path(corpus), *model)
    started = time.perf_counter()
    made = work()
    seconds = time.perf_counter() - started
    if isinstance(made, int):
        tokens, digests = made, []
    else:
        columns = made()
        tokens = len(columns[0])
        digests = [hashlib.sha256(each.astype("int32").tobytes()).hexdigest() for each in columns]
    Path(report).write_text(json.dumps([seconds, tokens, digests]), "utf-8")
