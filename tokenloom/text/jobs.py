"""Text jobs from files to files: the `bundle` command, and each step of a project's corpus.

The command does everything at once (`bundle_to_folder`). A project reads and cleans once
(`write_documents`), and its other steps start from that file. `__init__.py` lists the whole path.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokenloom.io.jobs import Job
from tokenloom.io.object_storage import SourcePath, is_inside
from tokenloom.io.publishing import Staging
from tokenloom.io.spill import temporary_store
from tokenloom.support.arrays import POSITIONS
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, plural
from tokenloom.text import stored
from tokenloom.text.bundles.levels import links_within_documents
from tokenloom.text.bundles.storage import (
    check_replaceable,
    configuration_of,
    read_manifest,
    write_parts,
)
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import (
    PreprocessConfiguration,
    apply_profile,
    config_as_json,
    records,
    runs_by_default,
)
from tokenloom.text.documents.finding import SourceFile, find_files
from tokenloom.text.documents.reading import Documents, notices_of, read_files
from tokenloom.text.documents.subjects import SubjectReader
from tokenloom.text.encoded import CHARACTERS_PER_BATCH, DOCUMENTS_SCHEMA, SCHEMAS
from tokenloom.text.passes.both_passes import cleaned_with_raw_text, encode
from tokenloom.text.training import TrainingSettings, train_on_cleaned, training_texts
from tokenloom.text.vocabulary import no_training_documents, training_mask

_WITH_RAW_TEXT = DOCUMENTS_SCHEMA.insert(2, pa.field("text", pa.large_string()))
_ALIGNMENTS_SCHEMA = pa.schema(
    dict.fromkeys(("document_id", "source_level", "target_level"), pa.string())
    | {"targets": POSITIONS}
)


@dataclass(frozen=True)
class Result:
    """What a job counted, and what it has to tell the user."""

    counts: dict[str, int]
    notices: list[Notice]


def bundle_to_folder(
    sources: Sequence[str | SourcePath],
    config: PreprocessConfiguration,
    out: Path,
    compute: Compute,
) -> Result:
    """Read, clean and tokenize the documents, and save their bundle in the folder `out`."""
    config = apply_profile(config)
    check_replaceable(out)
    outputs = {out.resolve() / name for name in (stored.MANIFEST_FILE, *stored.PARQUET_FILES)}
    found = find_files(sources, outputs, name_by_files=len(sources) > 1)
    files = [file.path for file in found]
    if inside := [file for file in files if is_inside(file, out)]:
        raise TokenloomError(f"{inside[0]} is an input inside the output. Choose another folder.")
    noticed = Counter[str]()
    batches = _read_with_progress(found, config, noticed, compute)
    job = Job(out, lambda: files, resume_key=[list(map(str, files)), config_as_json(config)])
    with job.run(compute) as (staging, working), temporary_store(out) as store:
        parts = encode(batches, config, working, store)
        counts = write_parts(parts, staging, threads=compute.threads)
        copies = stage_copies(config, staging, working, listed_in=str(out / stored.COPIES_FILE))
    # One warning about punctuation is enough, and the one with a count says more.
    cleaning = [] if noticed["numbers_changed"] else _cleaning_notices(config)
    return Result(dict(counts) | copies.counts, notices_of(noticed) + copies.notices + cleaning)


def write_documents(
    source: str | SourcePath,
    config: PreprocessConfiguration,
    path: Path,
    compute: Compute,
    subjects: SubjectReader | None = None,
) -> Result:
    """Write each document's raw and cleaned text, and its subject and time if it has them."""
    config = apply_profile(config)
    noticed, counts = Counter[str](), Counter(documents=0, characters=0, cleaned_characters=0)
    schema = pa.schema([*_WITH_RAW_TEXT, *(subjects.schema if subjects else ())])
    waiting = deque[list[pa.ChunkedArray]]()  # subjects and times, while their texts are cleaned
    if subjects:
        subjects.detect_time_format(config)

    def batches() -> Iterator[Documents]:
        files, extra_columns = find_files([source]), subjects.names if subjects else ()
        for batch in _read_with_progress(files, config, noticed, compute, extra_columns):
            documents, about = subjects.read(batch) if subjects else (batch, pa.table({}))
            waiting.append(about.columns)
            yield documents

    with stored.BundleFileWriter(path, schema) as file:
        for cleaned in map(Cleaned, cleaned_with_raw_text(config, batches(), compute)):
            file.write(pa.table([*cleaned.table.columns, *waiting.popleft()], schema=schema))
            counts["documents"] += len(cleaned)
            counts["characters"] += int(cleaned.table["raw_length"].to_numpy().sum())
            counts["cleaned_characters"] += int(cleaned.lengths.sum())
    return Result(dict(counts), notices_of(noticed) + (subjects.finish() if subjects else []))


def stage_copies(
    config: PreprocessConfiguration, staging: Staging, compute: Compute, listed_in: str
) -> Result:
    """Stage the list of the staged documents that repeat a training document, if there are splits.

    `listed_in` tells the user where to find the list.
    """
    staging.retire(stored.COPIES_FILE)
    if config.split_column is None:
        return Result({}, [])
    from tokenloom.text.copies import write_copies  # loads DuckDB

    documents_path = staging.path(stored.DOCUMENTS_FILE)
    counts = write_copies(documents_path, staging.path(stored.COPIES_FILE), compute)
    if not (copies := counts["copies"]):
        return Result(counts, [])
    message = (
        f"{plural(copies, 'document')} outside train {'repeats' if copies == 1 else 'repeat'} a "
        f"training document ({counts['exact_copies']:,} word for word), so a model would be "
        f"tested on text that it has learned. The pairs are in {listed_in}. Leave these documents "
        "out of the evaluation, or give each the split of the one that it repeats."
    )
    return Result(counts, [Notice("copies_of_training_documents", copies, message)])


def write_word_bundle(
    documents_path: Path, config: PreprocessConfiguration, staging: Staging, compute: Compute
) -> Result:
    """Stage the bundle of words, beside the file that `write_documents` wrote."""
    words_only = apply_profile(config).model_copy(update={"subword": None})
    return _write_bundle(documents_path, words_only, "Splitting words", staging, compute)


def write_subword_bundle(
    documents_path: Path, config: PreprocessConfiguration, staging: Staging, compute: Compute
) -> Result:
    """Stage the bundle of subwords, in a subfolder of the one that holds the documents."""
    return _write_bundle(
        documents_path, apply_profile(config), "Encoding subwords", staging, compute
    )


def write_trained_tokenizer(
    documents_path: Path,
    config: PreprocessConfiguration,
    settings: TrainingSettings,
    path: Path,
    compute: Compute,
) -> Result:
    """Train a subword tokenizer on the training documents, and save it at `path`."""
    splits = stored.read_table(documents_path, pa.schema([DOCUMENTS_SCHEMA.field("split")]))
    if not (trained_on := int(training_mask(config, Cleaned(splits)).sum())):
        raise no_training_documents(config)
    groups = _row_groups(documents_path, "Training", compute)
    texts = (training_texts(config, Cleaned(group.read(DOCUMENTS_SCHEMA))) for group in groups)
    tokenizer = train_on_cleaned(texts, settings, scratch=documents_path.parent)
    tokenizer.save(path)
    return Result({"training_documents": trained_on, "vocabulary_size": len(tokenizer)}, [])


def write_alignments(
    folder: Path, path: Path, compute: Compute, subwords: Path | None = None
) -> Result:
    """Write which word, sentence and paragraph holds each finer unit of a project's bundles."""
    manifest = read_manifest(folder)
    config = configuration_of(folder, manifest)
    recorded = [level for level in ("sentence", "paragraph") if records(config, level)]
    words = SCHEMAS["word"].insert(0, DOCUMENTS_SCHEMA.field("document_id"))
    pieces: Iterable[pa.Table | None] = repeat(None)
    if subwords:
        read_manifest(subwords)
        spans = pa.schema({"starts": POSITIONS, "ends": POSITIONS})
        handles = stored.row_group_handles(subwords / stored.level_file("subword"))
        pieces = (handle.read(spans) for handle in handles)
    counts = Counter(links=0)
    with stored.BundleFileWriter(path, _ALIGNMENTS_SCHEMA) as file:
        file.fingerprint = manifest["bundle"]
        groups = _row_groups(folder / stored.level_file("word"), "Aligning", compute)
        for handle, own_subwords in zip(groups, pieces, strict=False):
            group = handle.read(words)
            for fine, coarse, targets in links_within_documents(group, recorded, own_subwords):
                levels = [pa.repeat(level, len(group)) for level in (fine, coarse)]
                rows = [group["document_id"], *levels, targets.to_arrow()]
                file.write(pa.table(rows, schema=_ALIGNMENTS_SCHEMA))
                counts["links"] += int(np.count_nonzero(targets.values >= 0))
    return Result(dict(counts), [])


def loses_punctuation_unasked(config: PreprocessConfiguration) -> bool:
    """Tell whether punctuation is removed before subwords only because that is the default."""
    return config.subword is not None and runs_by_default(config, "remove_punctuation")


def _write_bundle(
    documents_path: Path,
    config: PreprocessConfiguration,
    stage: str,
    staging: Staging,
    compute: Compute,
) -> Result:
    fingerprint = stored.read_fingerprint(documents_path)
    batches = _row_groups(documents_path, stage, compute)
    with temporary_store(documents_path.parent) as store:
        parts = encode(batches, config, compute, store)
        counts = write_parts(parts, staging, fingerprint, threads=compute.threads)
    return Result(dict(counts), _cleaning_notices(config))


def _cleaning_notices(config: PreprocessConfiguration) -> list[Notice]:
    if not loses_punctuation_unasked(config):
        return []
    message = (
        'The default cleaning removed punctuation before subwords were made, which turns "0.5 mg" '
        'into "05 mg" and "-10" into "10". Set cleaning_profile: clinical or '
        "subword_cooperative in the text config to keep it, or classic if this is meant."
    )
    return [Notice("punctuation_removed", 1, message)]


def _read_with_progress(
    files: Sequence[SourceFile],
    config: PreprocessConfiguration,
    noticed: Counter[str],
    compute: Compute,
    extra_columns: Sequence[str] = (),
) -> Iterator[Documents]:
    documents = 0
    for batch in read_files(files, config, CHARACTERS_PER_BATCH, extra_columns):
        noticed.update(batch.notices)
        documents += len(batch.ids)
        compute.progress("Reading documents", documents, 0)
        yield batch


def _row_groups(path: Path, stage: str, compute: Compute) -> Iterator[stored.RowGroup]:
    """Yield a handle to each row group of a bundle's file, and report the progress."""
    groups = stored.row_group_handles(path)
    for done, group in enumerate(groups, 1):
        yield group
        compute.progress(stage, done, len(groups))
