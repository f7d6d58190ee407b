# A task in the language of ACES. At each high lactate of a patient who has not been in intensive
# care, predict whether they move there within a day. So a stay has any number of predictions.
predicates:
  high_lactate:
    code: LAB-RES//lactate
    value_min: 2.0
    value_min_inclusive: true
  icu:
    code: XFR-IN//icu
  discharge:
    code: {regex: "^DSCG//"}

trigger: high_lactate

windows:
  so_far:  # what a model sees
    start: null
    end: trigger
    start_inclusive: true
    end_inclusive: true
    has:
      icu: (None, 0)
      discharge: (None, 0)
    index_timestamp: end
  next_day:
    start: trigger
    end: start + 24h
    start_inclusive: false
    end_inclusive: true
    label: icu
