"""What the first pass does to each batch: clean it, split it and count its tokens."""

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import offsets_of
from tokenloom.text.arrays import Ragged
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.encoded import DOCUMENTS_SCHEMA
from tokenloom.text.passes.batch_cleaning import clean_batch
from tokenloom.text.passes.cluster_files import Batch
from tokenloom.text.passes.learning import count_training, training_mask
from tokenloom.text.passes.spool import Spool, Tables
from tokenloom.text.passes.subword_pass import SubwordPass
from tokenloom.text.passes.word_pass import WordPass
from tokenloom.text.stored import RowGroup
from tokenloom.text.vocabulary import Vocabulary

Pass = WordPass | SubwordPass


def new_pass(
    config: PreprocessConfiguration, vocab: Vocabulary | None, spool: Spool, spare_memory: int
) -> Pass:
    if config.subword:
        return SubwordPass(config, config.subword, vocab, spare_memory)
    return WordPass(config, vocab, spool)


def count_batch(
    config: PreprocessConfiguration, job: Pass, breaks_later: bool, batch: Batch
) -> Tables:
    """A batch's documents and tokens, with counts from its training documents alone."""
    if isinstance(batch, RowGroup):
        documents = Cleaned(batch.read(DOCUMENTS_SCHEMA))
    else:
        documents = clean_batch(config, batch, breaks_later)
    trains = training_mask(config, documents)
    by_point = count_training(
        Ragged(documents.code_points(), offsets_of(documents.lengths)), trains
    )
    present = np.flatnonzero(by_point)
    split = job.split(documents, trains)
    return {
        "documents": documents.table,
        "tokens": split.table,
        "counts": split.counts,
        "characters": pa.table({"point": present, "count": by_point[present]}),
        "training": pa.table({"trains": trains}),
    }
