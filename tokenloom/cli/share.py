"""`tokenloom share`: a copy of a tokenizer for use outside its hospital."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.console import say
from tokenloom.cli.folder_options import path_option
from tokenloom.support.errors import TokenloomError


def share(
    saved: Annotated[Path, typer.Argument(metavar="TOKENIZER", help="A tokenizer.yaml.")],
    least: Annotated[
        int,
        typer.Option(
            "--min-subjects", metavar="K", min=1, help="The fewest subjects behind anything kept."
        ),
    ],
    output: Annotated[Path, path_option("-o", "--output", metavar="FILE", help="The copy.")],
) -> None:
    """Save a tokenizer with no word, break or count that rests on few subjects.

    The words that stay keep their tokens.
    """
    from tokenloom.events import sharing
    from tokenloom.events.tokenizer_file import read_tokenizer, write_tokenizer
    from tokenloom.support.notices import plural
    from tokenloom.support.publishing import publish

    saved = saved.expanduser()
    learned = read_tokenizer(saved)
    if output.exists() and output.samefile(saved):
        raise TokenloomError(f"{output} is the original, which would be lost. Choose another file.")
    if output.exists():
        try:
            read_tokenizer(output)
        except TokenloomError:
            raise TokenloomError(
                f"{output} exists and is no tokenizer. Choose another file."
            ) from None
    shared = sharing.share(learned, least, str(saved))
    with publish(output.parent) as staging:
        write_tokenizer(shared.tokenizer, staging.path(output.name), is_training=False)
    say(
        f"Withheld {shared.withheld_words:,} of {plural(len(learned.lookup), 'word')}, "
        f"{shared.withheld_events:.1%} of the training tokens. Of "
        f"{plural(len(learned.bins), 'numeric code')}, {shared.dropped_codes:,} lost their breaks "
        f"and {shared.merged_codes:,} had small bins merged."
    )
    say(f"Wrote {output}")
