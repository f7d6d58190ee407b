"""Seeded random events and task files, on a grid of hours so that ends often fall on events."""

from random import Random

CODES = ["ADMIT//ER", "ADMIT//PLANNED", "LEAVE", "LAB//K", "LAB//NA", "DRUG", "MEDS_DEATH"]
VALUES = [None, 0.1, 1.3, 2.0, 3.7]
SPECIAL = ["_ANY_EVENT", "_RECORD_START", "_RECORD_END"]
SPANS = ["1h", "2 hours", "180 minutes", "1.5h", "4h60m", "0.5 days"]


def random_events(seed, subjects=40):
    """Give rows for `write_events`, in no order. Most share their time with others."""
    rng, rows = Random(seed), []
    for subject in range(subjects):
        rows += [(subject, None, code) for code in ("SEX//F", "INSURED") if rng.random() < 0.7]
        for hour in rng.sample(range(30), rng.choice([0, 1, 2, 6, 12, 20, 25])):
            rows += [
                (subject, hour, rng.choice(CODES), rng.choice(VALUES), rng.choice([None, "high"]))
                for _ in range(rng.randint(1, 5))
            ]
    rng.shuffle(rows)
    return rows


def random_task(seed):
    """Give the content of a task file, with any part of the language."""
    rng = Random(seed)
    predicates = {f"p{number}": _plain(rng) for number in range(4)}
    task = {"predicates": predicates}
    static = []
    if rng.random() < 0.25:
        static = ["female"]
        task["patient_demographics"] = {"female": {"code": "SEX//F"}}
        if rng.random() < 0.3:
            task["patient_demographics"]["insured"] = {"code": {"regex": "^INS"}}
    for number in range(rng.randint(0, 3)):
        inputs = ", ".join(rng.sample([*predicates, *static], rng.randint(2, 3)))
        predicates[f"d{number}"] = {"expr": f"{rng.choice(['and', 'or', 'or'])}({inputs})"}

    def predicate(arrow=None):
        # ACES refuses to look ahead for the record's start, or back for its end.
        unreachable = {"->": "_RECORD_START", "<-": "_RECORD_END"}.get(arrow)
        special = [name for name in SPECIAL if name != unreachable]
        return rng.choice(special if rng.random() < 0.15 else list(predicates))

    windows = {}
    for number in range(rng.randint(1, 4)):
        windows[f"w{number}"] = _window(rng, list(windows), predicate)
    rng.choice(list(windows.values()))["label"] = rng.choice(list(predicates))
    rng.choice(list(windows.values()))["index_timestamp"] = rng.choice(["start", "end"])
    return task | {"trigger": predicate(), "windows": windows}


def _plain(rng):
    regex = rng.choice(["^ADMIT//", "LAB", "K$|NA$", "^(?:DRUG|LEAVE)$", "(?i)death"])
    code = rng.choice([rng.choice(CODES), {"any": rng.sample(CODES, 3)}, {"regex": regex}])
    predicate = {"code": code}
    for key, values in (("value_min", VALUES[1:3]), ("value_max", VALUES[3:])):
        if rng.random() < 0.25:
            predicate[key] = rng.choice(values)
            if rng.random() < 0.8:
                predicate[f"{key}_inclusive"] = rng.random() < 0.5
    if rng.random() < 0.1:
        predicate["text_value"] = "high"
    return predicate


def _window(rng, earlier, predicate):
    tied = rng.choice(
        ["trigger", *(f"{name}.{end}" for name in earlier for end in ("start", "end"))]
    )
    if (chance := rng.random()) < 0.3:
        tied += f" {rng.choice('+-')} {rng.choice(SPANS)}"
    elif chance < 0.4:
        arrow = rng.choice(["->", "<-"])
        tied += f" {arrow} {predicate(arrow)}"
    near, far, sign, arrow = rng.choice([("start", "end", "+", "->"), ("end", "start", "-", "<-")])
    by_time, by_event = f"{near} {sign} {rng.choice(SPANS)}", f"{near} {arrow} {predicate(arrow)}"
    counts = ["(1, None)", "(None, 0)", "(,3)", "(2,)", "(1, 4)", "(0, 1)", "(None, 8)"]
    return {
        near: tied,
        far: rng.choice([by_time, by_time, by_event, by_event, None]),
        "start_inclusive": rng.random() < 0.5,
        "end_inclusive": rng.random() < 0.5,
        "has": {predicate(): rng.choice(counts) for _ in range(rng.choice([0, 0, 1, 1, 2]))},
    }
