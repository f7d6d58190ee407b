"""Invented clinical notes about the simulated stays. They name nobody and are no real record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from random import Random

import polars as pl

from tokenloom.demo.simulate import Tables

# By then the first vitals and labs are in, and no stay has ended.
FIRST_NOTE = timedelta(hours=3)


@dataclass(frozen=True)
class Chart:
    """All that the writer of a note knows."""

    day: int  # whole days since admission
    age: int
    sex: str
    planned: bool
    in_icu: bool
    readings: Mapping[str, float]  # the latest of each vital and lab
    drugs: Sequence[str]  # given in the last 24 hours
    outcome: str | None  # known at discharge only


_PROCEDURES = ("hernia repair", "knee replacement", "wound débridement", "cholecystectomy")
_COMPLAINTS = (
    "cough and shortness of breath",
    "abdominal pain with nausea",
    "flank pain and dysuria",
    "a red, swollen left leg",
    "confusion and poor oral intake",
    "chills and malaise",
)
_HISTORIES = (
    "hypertension",
    "type 2 diabetes",
    "COPD",
    "atrial fibrillation",
    "Ménière's disease",
    "Sjögren's syndrome",
    "hypothyroidism",
    "osteoarthritis",
    "reflux",
)
_READINGS = {
    "Vitals": {
        "heart_rate": "HR {:.0f}",
        "sbp": "SBP {:.0f} mmHg",
        "respiratory_rate": "RR {:.0f}",
        "spo2": "SpO2 {:.0f}%",
        "temp_c": "T {:.1f} °C",
    },
    "Labs": {
        "wbc": "WBC {:.1f}",
        "hemoglobin": "Hb {:.1f} g/dL",
        "creatinine": "creatinine {:.2f} mg/dL",
        "sodium": "Na {:.0f}",
        "potassium": "K {:.1f}",
        "lactate": "lactate {:.1f} mmol/L",
    },
}
# A reading, the range in which it draws no remark, and the remarks.
_FINDINGS = (
    ("heart_rate", 0, 100, ("Tachycardic.", "Heart rate is high, will watch on telemetry.")),
    ("sbp", 95, 999, ("Hypotensive, fluid status reviewed.", "Blood pressure is low.")),
    ("spo2", 93, 100, ("Hypoxic, needs oxygen.", "Saturation is low; chest film requested.")),
    ("temp_c", 0, 37.9, ("Febrile, cultures sent.", "Fever noted.")),
    ("creatinine", 0, 1.5, ("Renal function is impaired.", "Possible AKI: avoid nephrotoxins.")),
    ("wbc", 0, 12, ("Leukocytosis, infection vs. inflammation.", "White count is raised.")),
    ("lactate", 0, 2.2, ("Lactate is raised, repeat ordered.", "Concern for poor perfusion.")),
)
_NO_FINDINGS = ("No acute distress.", "Comfortable at rest.", "Alert, with no new complaints.")
_DOSES = {
    "acetaminophen": "acetaminophen 650 mg p.o. q8h",
    "enoxaparin": "enoxaparin 40 mg daily",
    "ceftriaxone": "ceftriaxone 2 g i.v. daily",
    "vancomycin": "vancomycin 1,250 mg b.i.d.",
    "norepinephrine": "a norepinephrine infusion",
    "propofol": "propofol for sedation",
}
_PLANS = {
    True: ("Close monitoring in the ICU.", "Needs intensive care; family updated."),
    False: ("Care continues on the ward.", "Mobilize as tolerated.", "Repeat labs in the a.m."),
}
_ENDINGS = {
    "home": ("Discharged home. Follow up in approx. 2 weeks.", "Going home with return advice."),
    "care_facility": ("Discharged to a care facility.", "Leaves for a rehabilitation facility."),
    "expired": ("Pt. died despite treatment. Family informed.", "Death confirmed at the bedside."),
}
_ADDRESSES = (
    "Questions to ward-desk@example.org.",
    "Pharmacy review requested via pharmacy@example.org.",
    "See https://example.org/pathways/inpatient-care for the pathway.",
)


def write_notes(tables: Tables, seed: int) -> pl.DataFrame:
    """Generate each stay's notes: one on admission, one every 24 hours, and one at discharge."""
    due = _due(tables.stays)
    latest = _latest(due, pl.concat([tables.vitals, tables.labs]))
    given = _given_in_the_last_day(due, tables.medications)
    units = due.join_asof(
        tables.transfers.sort("time"),
        left_on="written_at",
        right_on="time",
        by="stay_id",
        check_sortedness=False,
    )
    texts = [
        _write_note(
            Chart(
                day=note["day"],
                age=note["age"],
                sex=note["sex"],
                planned=note["admission_type"] == "elective",
                in_icu=note["location"] == "icu",
                readings=latest.get(note["id"], {}),
                drugs=given.get(note["id"], []),
                outcome=note["outcome"],
            ),
            # A generator for each, so that no note depends on how many others there are.
            of_stay=Random(f"{seed} {note['stay_id']}"),
            of_note=Random(f"{seed} {note['id']}"),
        )
        for note in units.iter_rows(named=True)
    ]
    return units.select("id", "stay_id", "written_at", text=pl.Series(texts)).sort("id")


def _write_note(chart: Chart, of_stay: Random, of_note: Random) -> str:
    """Compose a note. What is drawn from `of_stay` is the same in all the notes of a stay."""
    plan = _plan(chart, of_note)
    if of_note.random() < 0.12:
        plan += f" {of_note.choice(_ADDRESSES)}"
    paragraphs = [_opening(chart, of_stay), _readings(chart), _assessment(chart, of_note), plan]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _opening(chart: Chart, rng: Random) -> str:
    reason = rng.choice(_PROCEDURES if chart.planned else _COMPLAINTS)
    admitted = f"admitted {'for planned' if chart.planned else 'with'} {reason}"
    patient = f"{chart.age} y.o. {chart.sex}"
    if chart.outcome:
        return f"End of stay: {patient}, {admitted}."
    if chart.day:
        return f"Progress note, day {chart.day + 1}: {patient}, {admitted}."
    history = " and ".join(rng.sample(_HISTORIES, rng.randint(1, 2)))
    return f"Admission: Pt. is {chart.age} y.o., {chart.sex}, {admitted}. Hx. of {history}."


def _readings(chart: Chart) -> str:
    lines = []
    for title, forms in _READINGS.items():
        known = [form.format(chart.readings[n]) for n, form in forms.items() if n in chart.readings]
        if known:
            lines.append(f"{title}: {', '.join(known)}.")
    return "\n".join(lines)


def _assessment(chart: Chart, rng: Random) -> str:
    if chart.outcome:
        return ""
    remarks = [
        rng.choice(choices)
        for name, low, high, choices in _FINDINGS
        if not low <= chart.readings.get(name, low) <= high
    ]
    return " ".join(remarks) or ("" if chart.in_icu else rng.choice(_NO_FINDINGS))


def _plan(chart: Chart, rng: Random) -> str:
    if chart.outcome:
        return rng.choice(_ENDINGS[chart.outcome])
    doses = "; ".join(_DOSES[drug] for drug in chart.drugs).removesuffix(".")
    given = f"{rng.choice(('Given', 'Has received', 'Rx.'))} {doses}. " if doses else ""
    return given + rng.choice(_PLANS[chart.in_icu])


def _due(stays: pl.DataFrame) -> pl.DataFrame:
    rounds = pl.datetime_ranges(
        pl.col("admitted_at") + FIRST_NOTE, "discharged_at", "24h", closed="left"
    )
    during = stays.with_columns(written_at=rounds, outcome=pl.lit(None, pl.String))
    at_the_end = stays.with_columns(written_at="discharged_at")
    number = pl.int_range(1, pl.len() + 1).over("stay_id").cast(pl.String).str.zfill(2)
    return (
        pl.concat([during.explode("written_at"), at_the_end])
        .sort("written_at", "stay_id")
        .with_columns(
            id=pl.col("stay_id") + "-" + number,
            day=(pl.col("written_at") - pl.col("admitted_at")).dt.total_hours() // 24,
        )
    )


def _charted(due: pl.DataFrame, rows: pl.DataFrame, within: timedelta) -> pl.DataFrame:
    recent = pl.col("time").is_between(pl.col("written_at") - within, pl.col("written_at"))
    notes = due.select("id", "stay_id", "written_at")
    return notes.join(rows, on="stay_id").filter(recent).sort("time", "name")


def _latest(due: pl.DataFrame, readings: pl.DataFrame) -> dict[str, dict[str, float]]:
    charted = _charted(due, readings, timedelta(hours=26)).group_by("id").agg("name", "value")
    return {note: dict(zip(names, values, strict=True)) for note, names, values in charted.rows()}


def _given_in_the_last_day(due: pl.DataFrame, doses: pl.DataFrame) -> dict[str, list[str]]:
    charted = _charted(due, doses, timedelta(hours=24))
    return dict(charted.group_by("id").agg(pl.col("name").unique().sort()).iter_rows())
