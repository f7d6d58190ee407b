"""A folder of collated events, tokenized in place, for the commands and the class."""

import hashlib
from pathlib import Path

from tokenloom.events.code_maps.applying import mapped
from tokenloom.events.code_maps.drafts import keep_folder_draft
from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.engine.jobs import read_binned, tokenize_to, write_binned
from tokenloom.events.learned import Learned
from tokenloom.events.previous_tokenizer import keep_previous
from tokenloom.events.provenance import recording
from tokenloom.events.settings import TokenizerSettings, identity
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE, Footer, Summary, require_made_by
from tokenloom.events.tokenizer_file import read_tokenizer, write_tokenizer
from tokenloom.events.transfer import report as files
from tokenloom.events.transfer.report import Thresholds
from tokenloom.io.collated import EVENTS_FILE, Collated
from tokenloom.io.publishing import finish_commit, publish
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

# What shows a folder to be a project, its output folder, or one of the outputs in that.
_SIGNS_OF_A_PROJECT = ("tokenloom.yaml", "tokenloom.duckdb", "*.manifest.json")


def tokenize_folder(
    folder: Path,
    tokenizer: TokenizerSettings | Learned,
    compute: Compute,
    code_map: CodeMap | None = None,
) -> tuple[Learned, Summary]:
    """With a learned tokenizer, a transfer report is written too."""
    if not folder.is_dir():
        raise TokenloomError(f"{folder} is not a folder. Give the one that holds {EVENTS_FILE}.")
    if code_map and code_map.path.resolve() == (folder / files.DRAFT_FILE).resolve():
        raise TokenloomError(
            f"{code_map.path} is the draft, which each transfer report replaces. Review it, save "
            "it under another name, and give that file."
        )
    source, learns = Collated.in_folder(folder), not isinstance(tokenizer, Learned)
    with (
        compute.working_in(folder, _job_key(source, tokenizer, code_map)) as compute,
        publish(folder) as staging,
        recording(source, code_map, learns) as provenance,
        mapped(source, code_map, folder, compute) as (dataset, notices),
    ):
        path = staging.path(TIMELINES_FILE)
        if isinstance(tokenizer, Learned):
            from tokenloom.events.transfer.jobs import report_on  # slow to import

            learned, binned = tokenizer, read_binned(dataset, tokenizer, compute)
            summary = write_binned(binned, learned, path, compute, provenance)
            report = report_on(
                binned,
                learned,
                staging,
                compute,
                Thresholds(),
                title=folder.resolve().name,
                applied=code_map,
                written=summary.splits,
            )
            summary.notices.extend(report.notices())
            summary.notices.extend(keep_folder_draft(folder, staging))
        else:
            learned, summary = tokenize_to(dataset, tokenizer, path, compute, provenance)
        write_tokenizer(learned, staging.path(TOKENIZER_FILE), is_training=learns)
        summary.notices.extend(keep_previous(folder, staging, learned.fingerprint))
        if learns:
            # An older report would pass for these timelines. The draft may hold the user's edits.
            staging.retire(files.JSON_FILE, files.HTML_FILE, files.CODES_FILE)
    summary.notices[:0] = notices
    return learned, summary


def _job_key(
    source: Collated, tokenizer: TokenizerSettings | Learned, code_map: CodeMap | None
) -> str:
    """Any write to a file moves its times. The key is needed before a hash could be ready."""
    found = [path.stat() for path in (source.events, source.splits) if path.exists()]
    stamps = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in found]
    recipe = tokenizer.fingerprint if isinstance(tokenizer, Learned) else identity(tokenizer)
    return hashlib.sha256(repr((stamps, recipe, code_map and code_map.rules)).encode()).hexdigest()


def read_folder_tokenizer(folder: Path, in_a_project: str) -> tuple[Learned, Footer]:
    """The tokenizer of a tokenized folder, and the marks of its timelines.

    `in_a_project` is the advice for someone who gives a project's folder.
    """
    if not folder.is_dir():
        raise TokenloomError(f"{folder} is not a folder. Give the one that holds {TIMELINES_FILE}.")
    finish_commit(folder)
    for name in (TIMELINES_FILE, TOKENIZER_FILE):
        if (folder / name).exists():
            continue
        if any(any(folder.glob(sign)) for sign in _SIGNS_OF_A_PROJECT):
            raise TokenloomError(
                f"{folder} belongs to a project, and this command reads only a folder that "
                f"`tokenloom tokenize` wrote. {in_a_project}"
            )
        raise TokenloomError(f"{folder} has no {name}. Run `tokenloom tokenize` on it first.")
    learned = read_tokenizer(folder / TOKENIZER_FILE)
    return learned, require_made_by(folder / TIMELINES_FILE, learned.fingerprint)
