"""The tables that a hospital would record about the simulated stays."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tokenloom.demo.courses import Courses, Floats, Indices, draw_courses
from tokenloom.demo.hospitals import Hospital
from tokenloom.demo.medicine import DRUGS, ICU_FROM_SEVERITY, LABS, VITALS, Drug, Measure

BEGINNING = np.datetime64("2022-01-01T00:00", "us")


@dataclass(frozen=True)
class Tables:
    stays: pl.DataFrame
    transfers: pl.DataFrame
    vitals: pl.DataFrame
    labs: pl.DataFrame
    medications: pl.DataFrame


def simulate(hospital: Hospital) -> Tables:
    """The same hospital always gives the same tables."""
    rng = np.random.default_rng(hospital.seed)
    chart = _Chart(hospital, draw_courses(hospital.patients, rng), rng)
    return Tables(
        chart.stays(), chart.transfers(), chart.vitals(), chart.labs(), chart.medications()
    )


@dataclass(frozen=True)
class _Chart:
    """Observes the courses through one hospital's habits, drawing on one stream of chance."""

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
