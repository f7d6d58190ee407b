"""What `tokenloom ui` shows in place of a project whose file cannot be read."""

import dagster as dg

from tokenloom.support.errors import TokenloomError


def show_mistake(error: TokenloomError) -> dg.Definitions:
    """One asset that carries the message, which Dagster would bury in a traceback if raised."""
    # Indented, so that Markdown leaves the user's text as it is.
    message = "".join(f"    {line}\n" for line in error.shareable.splitlines())
    description = (
        "Mend tokenloom.yaml, then reload the definitions. Nothing runs until then.\n\n" + message
    )
    spec = dg.AssetSpec("project_file_has_a_mistake", description=description, group_name="project")
    return dg.Definitions(assets=[spec])
