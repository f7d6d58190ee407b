"""What the project file must say for a corpus to be woven into timelines."""

from collections.abc import Iterable, Mapping

from tokenloom.project.file.corpora import CorpusPlan
from tokenloom.project.file.tokenizers import TokenizerPlan
from tokenloom.support.errors import suggest


def note_problems(
    datasets: list[str], tokenizers: Mapping[str, TokenizerPlan], corpora: Mapping[str, CorpusPlan]
) -> Iterable[str]:
    for name, corpus in corpora.items():
        if corpus.dataset and corpus.dataset not in datasets:
            yield (
                f'corpora.{name}.dataset: there is no dataset "{corpus.dataset}". '
                + suggest(corpus.dataset, datasets)
            )
    for name, tokenizer in tokenizers.items():
        for listed in tokenizer.notes.corpora if tokenizer.notes else ():
            if problem := _unfit(listed, corpora, tokenizer):
                yield f"tokenizers.{name}.notes.corpora: {problem}"


def _unfit(name: str, corpora: Mapping[str, CorpusPlan], tokenizer: TokenizerPlan) -> str | None:
    if name not in corpora:
        return f'there is no corpus "{name}". {suggest(name, corpora)}'
    corpus = corpora[name]
    if not (corpus.dataset and corpus.subjects and corpus.subjects.time_column):
        return (
            f'"{name}" does not say whose timeline each note belongs in, and when. '
            "Give the corpus a dataset, a subject_column and a time_column."
        )
    if not corpus.config.subword:
        return (
            f'"{name}" has no subwords. Add subword to its config, such as '
            "{source: core_bpe_en}, or give it a train_tokenizer."
        )
    if corpus.dataset not in tokenizer.applies_to:
        return (
            f'"{name}" is about the dataset "{corpus.dataset}", which this tokenizer is not '
            "applied to. List that dataset under apply_to, or remove the corpus here."
        )
    return None
