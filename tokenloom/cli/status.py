"""`tokenloom status`: what is fresh, stale or missing, and why."""

from collections import Counter
from textwrap import indent

from tokenloom.cli.console import say
from tokenloom.cli.options import ProjectOption
from tokenloom.cli.run import report_steps
from tokenloom.support.notices import first_few


def status(project: ProjectOption = None) -> None:
    """Show which outputs are fresh, stale or missing, and why."""
    from tokenloom.project.pipeline import Pipeline
    from tokenloom.project.status import standing_warnings, status_of

    loaded = Pipeline(project)
    found = [status_of(step, loaded.hashes) for step in loaded.steps]
    width = max(len(step.label) for step in found)
    for step in found:
        say(f"{step.state:7}  {step.label:{width}}  {'; '.join(step.reasons)}".rstrip())
        if step.trouble:
            say(indent(step.trouble, " " * 9))
    fresh = [step for step, its in zip(loaded.steps, found, strict=True) if its.state == "fresh"]
    report_steps(standing_warnings(fresh))
    states = Counter(step.state for step in found)
    tally = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    advice = "" if states["fresh"] == len(found) else " `tokenloom run` brings them up to date."
    if troubled := [step.label for step in found if step.trouble]:
        advice = f" Mend {first_few(troubled)}, then use `tokenloom run`."
    say(f"Steps: {tally}.{advice}")
    if schedule := loaded.plan.schedule:
        say(f'Schedule: "{schedule.cron}" in {schedule.timezone}, while `tokenloom ui` is running.')
