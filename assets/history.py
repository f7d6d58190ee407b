"""Recording in Dagster what the manifests say, so that the UI's marks agree with `status`.

Dagster marks a partition as stale when the data version of a direct parent has changed since the
partition was materialised. It does not look further up, and knows nothing of settings or lost
files. Two rules close the gap:

1. Each step has a partition of an observed asset as a parent. Its data version is the fingerprint
   of all that the step is made from, as it is now. So whatever makes a step stale marks it.
2. A step that is up to date, but that Dagster has as missing, failed or stale, is recorded again.
   That happens to pinned tokenizers, restored files and outputs that were built elsewhere.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import dagster as dg
from tokenloom.assets.metadata import describe, warehouse_metadata
from tokenloom.assets.partitions import partitions_of
from tokenloom.resources.project import shareable

from tokenloom.project.manifest import fingerprint
from tokenloom.project.outputs import write_warehouse
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.rare_codes import notice_for_dagster
from tokenloom.project.runner import Outcome
from tokenloom.project.stage import Step
from tokenloom.project.status import Freshness
from tokenloom.project.summary import new_notices
from tokenloom.support.errors import TokenloomError

# The tags in which Dagster keeps an event's version, and what a materialisation was made from.
_DATA_VERSION = "dagster/data_version"
_CODE_VERSION = "dagster/code_version"
_PARENT_VERSION = "dagster/input_data_version/"
_PARENT_EVENT = "dagster/input_event_pointer/"

AssetEvent = dg.AssetMaterialization | dg.AssetObservation


@dataclass(frozen=True)
class ObservedInputs:
    """An observed asset that stands for all that the assets below it are made from."""

    name: str
    group: str  # its own, and that of the assets below it
    description: str
    shared: bool = True  # by several assets, each of which has partitions of its own in it

    def partition(self, step: Step) -> str:
        return f"{step.name}/{step.partition}" if self.shared else step.partition


@dataclass(frozen=True)
class Names:
    """What one project's assets, jobs and resources are called in a deployment."""

    prefix: str | None
    observed: dict[str, ObservedInputs] = field(default_factory=dict)  # by the asset below

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.prefix, asset] if self.prefix else asset)

    def prefixed(self, name: str) -> str:
        return f"{self.prefix}_{name}" if self.prefix else name


class History:
    """One project's events in a Dagster instance.

    Events belong to a run if `emit` is that run's `log_event`, and else to none.
    """

    def __init__(
        self,
        names: Names,
        pipeline: Pipeline,
        instance: dg.DagsterInstance,
        log: logging.Logger,
        emit: Callable[[AssetEvent], None] | None = None,
    ) -> None:
        self._names, self._pipeline, self._instance, self._log = names, pipeline, instance, log
        self._emit = emit or instance.report_runless_asset_event
        self._in_run = emit is not None
        self._records: dict[tuple[str, str | None], dg.EventLogRecord | None] = {}
        self._parents: dict[str, set[str]] = defaultdict(set)
        for step in pipeline.steps:
            self._parents[step.name].update(above.name for above in graph_parents(step))
        self._known: dict[Step, str] = {}  # the fingerprints of steps that were found up to date
        self.recorded: list[Step] = []
        self.checks: list[dg.AssetCheckEvaluation] = []  # an op must yield these itself
        self.errors: list[TokenloomError] = []  # of steps that could not be recorded

    def catch_up(self, steps: Sequence[Step], built_before: float = math.inf) -> None:
        """Mark the steps that are out of date, and record those that only Dagster thinks are.

        A step that was built after the time `built_before` is not recorded.
        """
        self._records.clear()
        look, failed = Freshness(self._pipeline.hashes), self._failed(steps)
        for step in steps:
            manifest = look.manifest(step)
            if not manifest or look.why_stale(step):
                if self._latest(step.name, step.partition):  # else it shows as missing already
                    self._report_change(self.observation(step, look))
                continue
            self._known[step] = manifest.fingerprint
            is_misreported = step in failed or not self._is_current(step, manifest.fingerprint)
            if is_misreported and step.manifest_path.stat().st_mtime < built_before:
                self.record(step, Outcome(manifest, []))

    def record(self, step: Step, outcome: Outcome) -> None:
        """Record a step that is up to date as materialised, with the results of its checks."""
        try:
            key, result = self._names.key(step.name), self.result(step, outcome)
        except Exception as error:  # a fault in a picture or a check must not stop later builds
            message = f"{step.label} is built, but was not recorded. {shareable(error)}"
            self.errors.append(TokenloomError(message, private=str(error)))
            self._log.error(message)
            return
        self._emit(
            dg.AssetMaterialization(
                key, partition=step.partition, metadata=result.metadata, tags=result.tags
            )
        )
        self._records.pop((step.name, step.partition), None)
        self.recorded.append(step)
        for check in result.check_results:
            evaluation = dg.AssetCheckEvaluation(
                key,
                str(check.check_name),
                check.passed,
                severity=check.severity,
                description=check.description,
                partition=step.partition,
            )
            if self._in_run:
                self.checks.append(evaluation)
            else:
                self._instance.report_runless_asset_event(evaluation)

    def result(self, step: Step, outcome: Outcome) -> dg.MaterializeResult[None]:
        """Log an up-to-date step's notices, observe its inputs, and describe it."""
        version = self._known[step] = outcome.manifest.fingerprint
        if outcome.reasons:
            self._records.clear()  # the sensor may have added events during the build
        self._report_change(self._observation(step, version))
        found = new_notices(step, outcome.manifest, self._pipeline, self._known)
        notices = [notice_for_dagster(step, notice) for notice in found]
        for notice in notices:
            (self._log.warning if notice.needs_action else self._log.info)(notice.message)
        metadata, checks = describe(step, outcome, notices)
        tags = {
            _DATA_VERSION: version,
            _CODE_VERSION: str(step.stage.version),
            **self._provenance(step),
        }
        return dg.MaterializeResult(
            metadata=metadata, check_results=checks, data_version=dg.DataVersion(version), tags=tags
        )

    def observation(self, step: Step, look: Freshness) -> dg.AssetObservation:
        """Observe what a step is made from now."""
        version, manifest = look.fingerprint(step), look.manifest(step)
        if look.why_stale(step) and (not manifest or manifest.fingerprint == version):
            version += "-lost"  # the inputs are the same, but a file of the output is not
        return self._observation(step, version)

    def update_warehouse(self) -> None:
        """Write the warehouse and record it. A failure only warns, as the outputs are sound."""
        try:
            write_warehouse(self._pipeline.config)
        except TokenloomError as error:
            self._log.warning(error.shareable)
        else:
            self.record_warehouse()

    def record_warehouse(self) -> None:
        """Record the warehouse as made from the latest materialisation of every asset."""
        self._records.clear()
        parents = {name: [self._latest(name, None)] for name in self._parents}
        tags = {_CODE_VERSION: "1", **self._parent_tags(parents)}
        tags[_DATA_VERSION] = fingerprint(tags)
        metadata = warehouse_metadata(self._pipeline)
        self._emit(
            dg.AssetMaterialization(self._names.key("warehouse"), metadata=metadata, tags=tags)
        )

    def _observation(self, step: Step, version: str) -> dg.AssetObservation:
        inputs = self._names.observed[step.name]
        return dg.AssetObservation(
            self._names.key(inputs.name),
            partition=inputs.partition(step),
            tags={_DATA_VERSION: version},
        )

    def _report_change(self, seen: dg.AssetObservation) -> None:
        which = (seen.asset_key.path[-1], seen.partition)
        if _tags(self._latest(*which)).get(_DATA_VERSION) != seen.tags[_DATA_VERSION]:
            self._emit(seen)
            del self._records[which]

    def _is_current(self, step: Step, version: str) -> bool:
        """Whether Dagster has this version of the step, made from the parents that it has now."""

        def versions(tags: Mapping[str, str]) -> dict[str, str]:
            return {k: v for k, v in tags.items() if k.startswith(_PARENT_VERSION)}

        recorded = _tags(self._latest(step.name, step.partition))
        if recorded.get(_DATA_VERSION) != version:
            return False
        self._report_change(self._observation(step, version))
        return versions(recorded) == versions(self._provenance(step))

    def _failed(self, steps: Sequence[Step]) -> set[Step]:
        """The steps whose last run in Dagster failed."""
        statuses = {}
        for name in {step.name for step in steps}:
            partitions = partitions_of(self._pipeline, name)
            keys = partitions.get_partition_keys()
            found = self._instance.get_status_by_partition(self._names.key(name), keys, partitions)
            statuses[name] = {key: status.value for key, status in (found or {}).items() if status}
        return {step for step in steps if statuses[step.name].get(step.partition) == "FAILED"}

    def _provenance(self, step: Step) -> dict[str, str]:
        """The tags that tie a materialisation to the latest events of the step's parents.

        Dagster would write them only for an asset's own run, and before its inputs are observed.
        """
        inputs = self._names.observed[step.name]
        parents = {inputs.name: [self._latest(inputs.name, inputs.partition(step))]}
        parents |= {name: [] for name in self._parents[step.name]}
        for above in graph_parents(step):
            parents[above.name].append(self._latest(above.name, above.partition))
        return self._parent_tags(parents)

    def _parent_tags(
        self, parents: Mapping[str, Iterable[dg.EventLogRecord | None]]
    ) -> dict[str, str]:
        tags = {}
        for name, records in parents.items():
            key, found = self._names.key(name).to_user_string(), [r for r in records if r]
            tags[_PARENT_VERSION + key] = fingerprint([_tags(r).get(_DATA_VERSION) for r in found])
            tags[_PARENT_EVENT + key] = str(max((r.storage_id for r in found), default="NULL"))
        return tags

    def _latest(self, asset: str, partition: str | None) -> dg.EventLogRecord | None:
        """The last materialisation of a partition or a whole asset, or its last observation."""
        if (asset, partition) not in self._records:
            instance, is_built = self._instance, asset in self._names.observed
            fetch = instance.fetch_materializations if is_built else instance.fetch_observations
            partitions = None if partition is None else [partition]
            which = dg.AssetRecordsFilter(self._names.key(asset), asset_partitions=partitions)
            self._records[asset, partition] = next(iter(fetch(which, limit=1).records), None)
        return self._records[asset, partition]


def graph_parents(step: Step) -> list[Step]:
    """The steps that Dagster shows directly above this one.

    An extended tokenizer's `bins` needs its base's `lookup`. Between assets that edge would close
    a cycle, so Dagster sees the base's datasets in its place, and the asset builds a stale base.
    """
    bases = base_steps(step)
    parents = dict.fromkeys(above for part in (step, *bases) for above in part.upstream)
    return [above for above in parents if above not in bases]


def base_steps(step: Step) -> list[Step]:
    """The steps of the tokenizers that this step's tokenizer extends, in build order."""
    found: dict[Step, None] = {}

    def visit(below: Step) -> None:
        for above in below.upstream:
            if (
                step.stage.partitions == above.stage.partitions == "tokenizers"
                and above not in found
            ):
                visit(above)
                found[above] = None

    visit(step)
    return [above for above in found if above.partition != step.partition]


def _tags(record: dg.EventLogRecord | None) -> Mapping[str, str]:
    event = record and (record.asset_materialization or record.asset_observation)
    return (event.tags if event else None) or {}
