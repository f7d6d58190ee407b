"""`tokenloom status`: what is fresh, stale or missing, and why."""

from collections import Counter

from tokenloom.cli.console import say
from tokenloom.cli.options import ProjectOption


def status(project: ProjectOption = None) -> None:
    """Show which outputs are fresh, stale or missing, and why."""
    from tokenloom.project.project import Project
    from tokenloom.project.status import status_of

    loaded = Project.load(project)
    found = [status_of(step, loaded.hashes) for step in loaded.steps]
    width = max(len(step.label) for step in found)
    for step in found:
        say(f"{step.state:7}  {step.label:{width}}  {'; '.join(step.reasons)}".rstrip())
    states = Counter(step.state for step in found)
    tally = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    advice = "" if states["fresh"] == len(found) else " `tokenloom run` brings them up to date."
    say(f"Steps: {tally}.{advice}")
    if schedule := loaded.plan.schedule:
        say(f'Schedule: "{schedule.cron}" in {schedule.timezone}, while `tokenloom ui` is running.')
