"""The work that `text_bundles` times, one piece to a process.

A contender imports its libraries and returns its work, so that only the work is timed. The work
returns the number of tokens that it made.
"""

import gzip
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

DOCUMENT_CHARACTERS = 2_000

Work = Callable[[], int]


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
        return _into_numpy(tokenizer.encode_batch(documents))

    return work


def tokenloom_streaming(corpus: Path) -> Work:
    from tokenloom.text import get_token_ids, preprocess_corpus_streaming

    return lambda: sum(
        len(get_token_ids(chunk, "word")) for chunk in preprocess_corpus_streaming(corpus)
    )


def _into_numpy(encodings: Sequence[Any]) -> int:
    import numpy as np

    ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int32)
    spans = chain.from_iterable(each.offsets for each in encodings)
    offsets = np.fromiter(chain.from_iterable(spans), np.int32, 2 * len(ids))
    return len(offsets.reshape(-1, 2))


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


CONTENDERS = {
    contender.__name__: contender
    for contender in (tokenloom_words, tokenizers_words, tokenloom_streaming)
}

if __name__ == "__main__":
    name, corpus, report = sys.argv[1:]
    work = CONTENDERS[name](Path(corpus))
    started = time.perf_counter()
    tokens = work()
    Path(report).write_text(json.dumps([time.perf_counter() - started, tokens]))
