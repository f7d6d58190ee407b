"""`bins` and `lookup`: a tokenizer, whether it is learned, extended or taken from a frozen file."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.parquet as pq

from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.io.publishing import Staging
from tokenloom.project.inspection import MOST_BARS, ChartRow, prefix_chart, stacked_chart
from tokenloom.project.manifest import Manifest
from tokenloom.project.rare_codes import common_codes, withhold
from tokenloom.project.stage import PartitionKey, Stage, StageCheck, Step, StepResult, Verdict
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice, first_few, named

if TYPE_CHECKING:
    from tokenloom.events.learned import Bins, Learned
    from tokenloom.project.pipeline import Pipeline

_MOST_COLLAPSED = 0.2


def _bins_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """Quantile cut points for each numeric code, from training subjects only."""
    from tokenloom.events.settings import TokenizerSettings, in_use
    from tokenloom.project.file.config import Extends
    from tokenloom.project.notes import note_corpora
    from tokenloom.project.pinning import ONE_OFF_NOTICES, TokenizerStore, bins_counts, pin

    def build(staging: Staging, compute: Compute) -> StepResult:
        bins, notices = _make_bins(pipeline, key.name, compute)
        bins.write_parquet(staging.path(BINS.main_file))
        return StepResult(bins_counts(bins), notices)

    config = pipeline.config.tokenizers[key.name]
    store = TokenizerStore(pipeline.stored("lookup", key.name))
    origin, notes = config.origin, config.notes
    settings = in_use(origin) if isinstance(origin, TokenizerSettings) else {}
    training = [step for dataset in config.train_on for step in pipeline.dataset_steps(dataset)]
    base = [pipeline.step("lookup", origin.base)] if isinstance(origin, Extends) else []
    # One corpus gives the subwords, so that a pinned tokenizer can take on further ones.
    subwords = [corpus.subwords for corpus in note_corpora(pipeline, key.name)[:1]]
    step = Step(
        BINS,
        key.name,
        pipeline.output,
        build,
        sources=lambda: {"frozen tokenizer": origin} if isinstance(origin, Path) else {},
        # A pin reads the inputs of both steps from one manifest, so `bins` has those of notes too.
        settings=settings | ({"notes.max_tokens": notes.max_tokens} if notes else {}),
        upstream=[*training, *base, *subwords],
        one_off_notices=ONE_OFF_NOTICES,
    )
    return pin(step, store) if config.pinned else step


def _lookup_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """The training subjects' words with their tokens, and `tokenizer.yaml`."""
    from tokenloom.events.tokenizer_file import write_tokenizer
    from tokenloom.project.file.config import Extends
    from tokenloom.project.notes import with_note_tokens
    from tokenloom.project.pinning import TokenizerStore, keep_and_compare, pin

    config = pipeline.config.tokenizers[key.name]
    store = TokenizerStore(pipeline.stored("lookup", key.name))
    bins, origin = pipeline.step("bins", key.name), config.origin

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned, notices = _make_lookup(pipeline, key.name, bins.file, compute)
        learned = with_note_tokens(pipeline, key.name, learned)
        learned.lookup.write_parquet(staging.path(LOOKUP.main_file), learned.fingerprint)
        write_tokenizer(learned, staging.path(TOKENIZER_FILE), not isinstance(origin, Path))
        counts = {"words": len(learned.lookup)}
        if isinstance(origin, Extends):
            base = pipeline.stored_tokenizer(origin.base)
            counts["added_words"] = len(learned.lookup) - len(base.lookup)
        changes = keep_and_compare(pipeline.config, store, learned)
        return StepResult({**counts, **changes.counts}, [*notices, *changes.notices])

    step = replace(
        bins,
        stage=LOOKUP,
        build=build,
        upstream=[*bins.upstream, bins],
        read_with=[bins],
        after_publishing=lambda: store.protect(config.pinned),
    )
    return pin(step, store) if config.pinned else step


def _make_bins(pipeline: "Pipeline", name: str, compute: Compute) -> tuple["Bins", list[Notice]]:
    from tokenloom.events.engine import jobs
    from tokenloom.events.tokenizer_file import read_tokenizer
    from tokenloom.project.file.config import Extends

    origin = pipeline.config.tokenizers[name].origin
    if isinstance(origin, Path):
        return read_tokenizer(origin).bins, []
    with pipeline.stored_datasets(pipeline.config.tokenizers[name].train_on) as datasets:
        if isinstance(origin, Extends):
            return jobs.extend_bins(pipeline.stored_tokenizer(origin.base), datasets, compute)
        return jobs.learn_bins(datasets, origin, compute)


def _make_lookup(
    pipeline: "Pipeline", name: str, bins_file: Path, compute: Compute
) -> tuple["Learned", list[Notice]]:
    from tokenloom.events.engine import jobs
    from tokenloom.events.tokenizer_file import read_tokenizer
    from tokenloom.project.file.config import Extends

    origin = pipeline.config.tokenizers[name].origin
    if isinstance(origin, Path):
        return read_tokenizer(origin), []
    bins = _read_bins(bins_file)
    with pipeline.stored_datasets(pipeline.config.tokenizers[name].train_on) as datasets:
        if isinstance(origin, Extends):
            return jobs.extend_lookup(
                pipeline.stored_tokenizer(origin.base), datasets, bins, compute
            )
        return jobs.learn_lookup(datasets, origin, bins, compute)


def _read_bins(path: Path) -> "Bins":
    from tokenloom.events.learned import Bins

    return Bins.read_parquet(path)


def _collapsed_bins(step: Step, _: Manifest) -> Verdict:
    bins = _read_bins(step.file)
    # A tokenizer from elsewhere may have no counts, and then each code weighs the same.
    weights = [max(int(each.sum()), 1) for each in bins.counts] if bins.counts else [1] * len(bins)
    collapsed: Counter[str] = Counter()
    for index, (code, breaks) in enumerate(zip(bins.codes, bins.breaks, strict=True)):
        used = np.count_nonzero(bins.counts[index]) if bins.counts else len(np.unique(breaks)) + 1
        if 2 * used <= len(breaks) + 1:
            collapsed[code] = weights[index]
    share = collapsed.total() / max(sum(weights), 1)
    found = f"{len(collapsed):,} of {len(bins):,} codes use at most half of their bins"
    if not collapsed:
        return True, f"{found}."
    worst = [code for code, _ in collapsed.most_common()]
    listed = withhold(first_few(worst), named(worst), common_codes(step))
    return share <= _MOST_COLLAPSED, f"{found}, and hold {share:.1%} of the values: {listed}."


def _values_by_bin(step: Step) -> str | None:
    """Draw how values spread over the bins, with no cut points: one may be a subject's value."""
    bins = _read_bins(step.file)
    if not bins.counts:
        return None
    known = [pair for pair in zip(bins.codes, bins.counts, strict=True) if pair[1].min() >= 0]
    common = common_codes(step)
    known = [pair for pair in known if pair[0] in common]
    commonest = sorted(known, key=lambda pair: -pair[1].sum())[:MOST_BARS]
    rows: list[ChartRow] = [
        (
            code,
            (counts / max(counts.sum(), 1)).tolist(),
            f"{np.count_nonzero(counts)} of {len(counts)} bins used",
        )
        for code, counts in commonest
    ]
    which = f", for the {len(rows)} commonest of {len(bins):,} codes" * (len(rows) < len(bins))
    return stacked_chart(f"Training values by bin{which}", rows) if rows else None


def _words_by_prefix(step: Step) -> str:
    words = pq.read_table(step.file, columns=["word"])["word"].to_pylist()
    return prefix_chart("Words by prefix", ((word, 1) for word in words), common_codes(step))


BINS = Stage(
    name="bins",
    version=2,
    partitions="tokenizers",
    folder="tokenizers/{}",
    main_file="bins.parquet",
    make_step=_bins_step,
    columns={
        "code": "What happened. Its prefix is the part before the first `//`.",
        "breaks": "The cut points between the code's bins.",
        "counts": "The training values in each bin.",
        "medians": "The median of each bin's training values.",
    },
    checks=[
        StageCheck(
            "collapsed_bins",
            f"Codes that use at most half of their bins "
            f"hold at most {_MOST_COLLAPSED:.0%} of values.",
            _collapsed_bins,
        )
    ],
    pictures={"values_by_bin": _values_by_bin},
    views="tokenizers",
)

LOOKUP = Stage(
    name="lookup",
    version=BINS.version,  # a pin reads the version of both from one manifest
    partitions="tokenizers",
    folder="tokenizers/{}",
    main_file="lookup.parquet",
    make_step=_lookup_step,
    columns={
        "word": "What the token stands for.",
        "token": "The word's id.",
        "count": "How often the word occurs in training.",
    },
    pictures={"words_by_prefix": _words_by_prefix},
    views="tokenizers",
)
