"""The two hospitals of the demo: the same medicine, recorded in slightly different ways."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Hospital:
    name: str
    seed: int
    patients: int
    zone: str
    file_format: Literal["parquet", "csv"]
    local_names: Mapping[str, str] = field(default_factory=dict)
    local_units: Mapping[str, tuple[str, float]] = field(default_factory=dict)  # unit, factor


LAKESIDE = Hospital("lakeside", seed=1, patients=320, zone="America/Chicago", file_format="parquet")

HILLCREST = Hospital(
    "hillcrest",
    seed=2,
    patients=240,
    zone="Europe/London",
    file_format="csv",
    local_names={
        "acetaminophen": "paracetamol",
        "norepinephrine": "noradrenaline",
        "hemoglobin": "haemoglobin",
    },
    local_units={"creatinine": ("µmol/L", 88.4)},
)

HOSPITALS = (LAKESIDE, HILLCREST)
