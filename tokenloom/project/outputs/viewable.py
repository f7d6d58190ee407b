"""Which of a project's stored outputs the views may read."""

import warnings
from collections.abc import Iterator

from tokenloom.project.file.outline import Outline, labels_name, pair_name
from tokenloom.project.outputs.fingerprints import FileHashes
from tokenloom.project.outputs.layout import LEVEL_STEPS, Output
from tokenloom.project.outputs.manifest import read_manifest
from tokenloom.project.outputs.readable import damage, unreadable, why_unreadable
from tokenloom.support.errors import TokenloomWarning
from tokenloom.views.catalog import Outputs
from tokenloom.views.event_views import has_kept_lookup


def viewed(outline: Outline) -> Outputs:
    """As `viewable`, with a warning for each output that is left out."""
    outputs = viewable(outline)
    for reason in outputs.left_out:
        warnings.warn(reason, TokenloomWarning, stacklevel=3)
    return outputs


def viewable(outline: Outline) -> Outputs:
    """An output that is merely old stays in. One that would mislead is named in `left_out`."""
    hashes = FileHashes(outline.folder)
    unfit, superseded, left_out = set(), set(), []
    for name, partition in _in_views(outline):
        output = Output(name, partition, outline.output)
        if output.manifest_path.exists() and (reasons := why_unreadable(output, hashes)):
            unfit.add(whole := _viewed_as(output))
            views = "the views."
            if name == "tokens_times" and _still_decodes(output, hashes):
                superseded.add(partition)
                views = "the views, but for `tokens`, which shows it with its earlier lookup."
            left_out.append(f"{whole} is left out of {views} {unreadable(output, reasons)}")

    def fit(name: str, partition: str) -> bool:
        return _viewed_as(Output(name, partition, outline.output)) not in unfit

    return Outputs(
        root=outline.output,
        datasets=[name for name in outline.datasets if fit("meds", name)],
        tokenizers=[name for name in outline.tokenizers if fit("lookup", name)],
        pairs=[pair for pair in outline.pairs if fit("tokens_times", pair_name(*pair))],
        superseded=[pair for pair in outline.pairs if pair_name(*pair) in superseded],
        reports=[pair for pair in outline.pairs if fit("transfer_report", pair_name(*pair))],
        corpora=[name for name in outline.corpora if fit("documents", name)],
        levels=[(name, level) for name, level in _levels(outline) if fit(LEVEL_STEPS[level], name)],
        aligned=[name for name in outline.corpora if fit("alignments", name)],
        labelled=[of for of in outline.labelled if fit("labels", labels_name(*of))],
        left_out=left_out,
    )


def _in_views(outline: Outline) -> Iterator[tuple[str, str]]:
    for steps, partitions in (
        (("meds", "subject_splits"), outline.datasets),
        (("documents", "word_bundle"), outline.corpora),
        (("subword_bundle",), outline.with_subwords),
        (("alignments",), outline.corpora),
        (("bins", "lookup"), outline.tokenizers),
        (("tokens_times", "transfer_report"), [pair_name(*pair) for pair in outline.pairs]),
        (("labels",), [labels_name(*of) for of in outline.labelled]),
    ):
        yield from ((step, partition) for partition in partitions for step in steps)


def _levels(outline: Outline) -> Iterator[tuple[str, str]]:
    for name in outline.corpora:
        yield name, "word"
        if name in outline.with_subwords:
            yield name, "subword"


def _still_decodes(timelines: Output, hashes: FileHashes) -> bool:
    manifest = read_manifest(timelines.manifest_path)
    is_whole = manifest is not None and not damage(timelines, manifest, hashes)
    return is_whole and has_kept_lookup(timelines.folder)


def _viewed_as(output: Output) -> str:
    """What the views take or leave as one: a folder, a report, or a step of a corpus."""
    of_corpus = output.folder.is_relative_to(output.root / "corpora")
    return output.label if of_corpus or output.name == "transfer_report" else str(output.folder)
