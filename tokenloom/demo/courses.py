"""The hidden truth of the simulation: who is admitted when, how ill they get, and who dies."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

HOURS_PER_YEAR = 365 * 24


@dataclass(frozen=True)
class Courses:
    """One entry per stay, in order of patient and then of time."""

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
        """Rises in a line from arrival to the worst, then runs in a line to discharge."""
        passed, turn = hour / self.hours[stay], self.turning_point[stay]
        rising = np.minimum(passed / turn, 1) * (self.at_worst - self.on_arrival)[stay]
        after = np.maximum((passed - turn) / (1 - turn), 0)
        return self.on_arrival[stay] + rising + after * (self.at_discharge - self.at_worst)[stay]

    def rounds(self, first_hour: Floats, every_hours: float) -> tuple[Indices, Floats]:
        """The stay and hour of something that recurs from `first_hour` until discharge."""
        counts = np.ceil(np.maximum(self.hours - first_hour, 0) / every_hours).astype(np.int64)
        stay, turn = _repeats(counts)
        return stay, first_hour[stay] + turn * every_hours


def draw_courses(patients: int, rng: np.random.Generator) -> Courses:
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
    return Courses(
        patient=patient[alive],
        admitted=admitted[alive],
        hours=hours[alive],
        age=age[alive],
        on_arrival=on_arrival[alive],
        at_worst=at_worst[alive],
        at_discharge=at_discharge[alive],
        turning_point=turning_point[alive],
        died=died[alive],
    )


def _repeats(counts: Indices) -> tuple[Indices, Indices]:
    """For counts [2, 1]: the owners [0, 0, 1] and their turns [0, 1, 0]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
