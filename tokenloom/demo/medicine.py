"""What is measured and given in the demo, and how it moves with the severity of illness.

Severity is near 0 for a well patient and near 3 for one in shock. The numbers are invented to
look plausible. They are no clinical reference.
"""

from dataclasses import dataclass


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

ICU_FROM_SEVERITY = 1.8
