"""Simulating two hospitals: their patients' illnesses, and the tables that record them.

Severity is near 0 for a well patient and near 3 for one in shock. The numbers are invented to look
plausible. They are no clinical reference.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
HOURS_PER_YEAR = 365 * 24
BEGINNING = np.datetime64("2022-01-01T00:00", "us")
ICU_FROM_SEVERITY = 1.8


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


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    healthy: float
    change: float  # of the logarithm, per unit of severity
    spread: float  # of the logarithm, both between patients and between readings
    decimals: int
    highest: float = float("inf")
    from_severity: float = 0.0  # not ordered for patients who are less ill


@dataclass(frozen=True)
class Drug:
    name: str
    unit: str
    dose: float
    every_hours: float
    from_severity: float
    share_of_stays: float
    infusion: bool = False  # its rate rises with severity


VITALS = (
    Measure("heart_rate", "/min", 74, 0.15, 0.06, 0),
    Measure("sbp", "mmHg", 128, -0.12, 0.06, 0),
    Measure("respiratory_rate", "/min", 15, 0.2, 0.08, 0),
    Measure("spo2", "%", 98, -0.027, 0.009, 0, highest=100),
    Measure("temp_c", "°C", 36.7, 0.016, 0.006, 1),
)

LABS = (
    Measure("creatinine", "mg/dL", 0.85, 0.35, 0.14, 2),
    Measure("sodium", "mmol/L", 139, -0.008, 0.014, 0),
    Measure("potassium", "mmol/L", 4.0, 0.05, 0.06, 1),
    Measure("hemoglobin", "g/dL", 13.4, -0.1, 0.07, 1),
    Measure("wbc", "10^9/L", 7.0, 0.32, 0.16, 1),
    Measure("platelets", "10^9/L", 255, -0.24, 0.15, 0),
    Measure("lactate", "mmol/L", 0.9, 0.55, 0.15, 1, from_severity=1.0),
)

DRUGS = (
    Drug("acetaminophen", "mg", 650, every_hours=8, from_severity=0.4, share_of_stays=0.6),
    Drug("enoxaparin", "mg", 40, every_hours=24, from_severity=0.0, share_of_stays=0.7),
    Drug("ceftriaxone", "mg", 2000, every_hours=24, from_severity=0.8, share_of_stays=0.6),
    Drug("vancomycin", "mg", 1250, every_hours=12, from_severity=1.6, share_of_stays=0.7),
    Drug(
        "norepinephrine", "µg/kg/min", 0.05, 2, from_severity=2.2, share_of_stays=0.9, infusion=True
    ),
    Drug("propofol", "µg/kg/min", 10, 4, from_severity=2.5, share_of_stays=0.7, infusion=True),
)


@dataclass(frozen=True)
class Courses:
    """How each stay's illness goes. Arrays have an entry per stay, by patient and then by time."""

    patient: Indices
    admitted: Floats  # hours since the simulation began
    hours: Floats
    age: Floats
    on_arrival: Floats
    at_worst: Floats
    at_discharge: Floats
    turning_point: Floats  # the share of the stay that has passed at its worst
    died: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.patient)

    def severity(self, stay: Indices, hour: Floats) -> Floats:
        """Severity at an hour of a stay: linear from arrival to the worst, then to discharge."""
        passed, turn = hour / self.hours[stay], self.turning_point[stay]
        rising = np.minimum(passed / turn, 1) * (self.at_worst - self.on_arrival)[stay]
        after = np.maximum((passed - turn) / (1 - turn), 0)
        return self.on_arrival[stay] + rising + after * (self.at_discharge - self.at_worst)[stay]

    def rounds(self, first_hour: Floats, every_hours: float) -> tuple[Indices, Floats]:
        """The stay and hour of something that recurs from `first_hour` until discharge."""
        counts = np.ceil(np.maximum(self.hours - first_hour, 0) / every_hours).astype(np.int64)
        stay, turn = _repeats(counts)
        return stay, first_hour[stay] + turn * every_hours


def _draw_courses(patients: int, rng: np.random.Generator) -> Courses:
    patient, visit = _repeats(np.minimum(rng.geometric(0.75, patients), 4))
    stays = len(patient)
    # Stays last at most 14 days, so those of one patient never overlap.
    admitted = rng.uniform(0, HOURS_PER_YEAR, patients)[patient]
    admitted += 24 * (visit * 90 + rng.uniform(0, 70, stays))
    age = rng.normal(63, 16, patients).clip(18, 95)[patient] + admitted / HOURS_PER_YEAR
    frailty = rng.normal(0, 0.2, patients)[patient] + (age - 63) / 80
    on_arrival = (rng.gamma(4, 0.27, stays) + frailty).clip(0.1, 3.2)
    at_worst = np.minimum(on_arrival + rng.exponential(0.4, stays), 3.6)
    died = rng.logistic(3.0, 0.35, stays) < at_worst
    at_discharge = np.where(
        died, np.maximum(at_worst, 3.2), at_worst * rng.uniform(0.05, 0.35, stays)
    )
    hours = (rng.lognormal(np.log(40), 0.4, stays) * (0.6 + at_worst)).clip(12, 14 * 24)
    turning_point = rng.uniform(0.1, 0.4, stays)

    earlier_deaths = np.cumsum(died) - died
    alive = earlier_deaths == earlier_deaths[np.arange(stays) - visit]
    columns = patient, admitted, hours, age, on_arrival, at_worst, at_discharge, turning_point, died
    return Courses(*(column[alive] for column in columns))


def _repeats(counts: Indices) -> tuple[Indices, Indices]:
    """For counts [2, 1]: the owners [0, 0, 1] and their turns [0, 1, 0]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


@dataclass(frozen=True)
class Tables:
    patients: pl.DataFrame
    stays: pl.DataFrame
    transfers: pl.DataFrame
    vitals: pl.DataFrame
    labs: pl.DataFrame
    medications: pl.DataFrame


def simulate(hospital: Hospital) -> Tables:
    """Generate a hospital's tables. The same hospital always gives the same ones."""
    rng = np.random.default_rng(hospital.seed)
    recorder = _Recorder(hospital, _draw_courses(hospital.patients, rng), rng)
    stays = recorder.stays()
    return Tables(
        recorder.patients(stays),
        stays,
        recorder.transfers(),
        recorder.vitals(),
        recorder.labs(),
        recorder.medications(),
    )


@dataclass(frozen=True)
class _Recorder:
    """Makes a hospital's tables from the courses, with its own names and units."""

    hospital: Hospital
    courses: Courses
    rng: np.random.Generator

    def stays(self) -> pl.DataFrame:
        courses, stay = self.courses, np.arange(len(self.courses))
        planned = (courses.on_arrival < 0.9) & (self.rng.random(len(stay)) < 0.5)
        needs_care = self.rng.logistic(3.2, 0.4, len(stay)) < courses.at_worst + courses.age / 70
        return pl.DataFrame(
            {
                "stay_id": self._ids(stay),
                "patient_id": courses.patient + 1,
                "admitted_at": self._times(stay, np.zeros(len(stay))),
                "discharged_at": self._times(stay, courses.hours),
                "age": courses.age.astype(np.int64),
                "sex": self.rng.choice(["female", "male"], self.hospital.patients)[courses.patient],
                "admission_type": np.where(planned, "elective", "emergency"),
                "outcome": np.select(
                    [courses.died, needs_care], ["expired", "care_facility"], "home"
                ),
            }
        )

    def patients(self, stays: pl.DataFrame) -> pl.DataFrame:
        """Give each patient the date of birth that fits their age at admission."""
        age_at_beginning = self.courses.age - self.courses.admitted / HOURS_PER_YEAR
        years, part = np.divmod(age_at_beginning, 1)
        hours = ((1 - part) * HOURS_PER_YEAR).astype("timedelta64[h]")
        next_birthday = pl.Series(BEGINNING + hours).dt.date()
        born = next_birthday.dt.offset_by(
            pl.Series(-years - 1).cast(pl.Int64).cast(pl.String) + "y"
        )
        rows = stays.select("patient_id", born_on=born, sex="sex")
        return rows.unique("patient_id", keep="first", maintain_order=True)

    def transfers(self) -> pl.DataFrame:
        """Beds are reviewed on arrival and every six hours; a row is a move to another unit."""
        stay, hour = self.courses.rounds(np.zeros(len(self.courses)), every_hours=6)
        unit = np.where(self.courses.severity(stay, hour) >= ICU_FROM_SEVERITY, "icu", "ward")
        moved = (hour == 0) | (unit != np.roll(unit, 1))
        return self._rows(stay, hour).with_columns(location=pl.Series(unit)).filter(moved)

    def vitals(self) -> pl.DataFrame:
        """Every two hours for the very ill, and every six for the others."""
        stay, hour = self.courses.rounds(self._soon_after_arrival(0.1, 0.5), every_hours=2)
        due = (hour // 2 % 3 == 0) | (self.courses.severity(stay, hour) >= ICU_FROM_SEVERITY)
        stay, hour = stay[due], self._a_little_late(stay[due], hour[due])
        return _in_order([self._readings(vital, stay, hour) for vital in VITALS])

    def labs(self) -> pl.DataFrame:
        """Twice a day for the very ill, and daily for the others."""
        stay, hour = self.courses.rounds(self._soon_after_arrival(0.7, 2), every_hours=12)
        due = (hour // 12 % 2 == 0) | (self.courses.severity(stay, hour) >= ICU_FROM_SEVERITY)
        stay, hour = stay[due], self._a_little_late(stay[due], hour[due])
        return _in_order([self._readings(lab, stay, hour) for lab in LABS])

    def medications(self) -> pl.DataFrame:
        return _in_order([self._doses(drug) for drug in DRUGS])

    def _readings(self, measure: Measure, stay: Indices, hour: Floats) -> pl.DataFrame:
        severity = self.courses.severity(stay, hour)
        usual = self.rng.normal(0, measure.spread, self.hospital.patients)
        noise = usual[self.courses.patient[stay]] + self.rng.normal(0, measure.spread, len(stay))
        value = np.minimum(
            measure.healthy * np.exp(measure.change * severity + noise), measure.highest
        )
        unit, factor = self.hospital.local_units.get(measure.name, (measure.unit, 1.0))
        # A unit a hundred times smaller is reported with two decimals fewer.
        decimals = measure.decimals - round(np.log10(factor))
        rows = self._rows(stay, hour).with_columns(
            name=self._local_name(measure.name),
            value=pl.Series(np.round(value * factor, decimals)),
            unit=pl.lit(unit),
        )
        return rows.filter(severity >= measure.from_severity)

    def _doses(self, drug: Drug) -> pl.DataFrame:
        stay, hour = self.courses.rounds(self._soon_after_arrival(1, 3), drug.every_hours)
        severity = self.courses.severity(stay, hour)
        prescribed = self.rng.random(len(self.courses)) < drug.share_of_stays
        titration = 1 + 3 * (severity - drug.from_severity) * drug.infusion
        rows = self._rows(stay, hour).with_columns(
            name=self._local_name(drug.name),
            dose=pl.Series(np.round(drug.dose * titration, 2)),
            unit=pl.lit(drug.unit),
            infusion=drug.infusion,
        )
        return rows.filter(prescribed[stay] & (severity >= drug.from_severity))

    def _soon_after_arrival(self, earliest: float, latest: float) -> Floats:
        return self.rng.uniform(earliest, latest, len(self.courses))

    def _a_little_late(self, stay: Indices, hour: Floats) -> Floats:
        return np.minimum(hour + self.rng.uniform(0, 0.4, len(hour)), self.courses.hours[stay])

    def _local_name(self, name: str) -> pl.Expr:
        return pl.lit(self.hospital.local_names.get(name, name))

    def _rows(self, stay: Indices, hour: Floats) -> pl.DataFrame:
        return pl.DataFrame({"stay_id": self._ids(stay), "time": self._times(stay, hour)})

    def _ids(self, stay: Indices) -> pl.Series:
        return self.hospital.name[0].upper() + pl.Series(stay + 1).cast(pl.String).str.zfill(4)

    def _times(self, stay: Indices, hour: Floats) -> pl.Series:
        minutes = ((self.courses.admitted[stay] + hour) * 60).astype("timedelta64[m]")
        in_utc = pl.Series(BEGINNING + minutes).dt.replace_time_zone("UTC")
        return in_utc.dt.convert_time_zone(self.hospital.zone)


def _in_order(parts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts).sort("stay_id", "time", "name")
