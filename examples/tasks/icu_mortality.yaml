# An ACES task: 24 hours into each ICU stay, will the patient die before that stay ends?
# A predicates file, such as mimic_iv.yaml, gives the codes that ??? leaves open.
predicates:
  icu_admission: ???
  icu_discharge: ???
  death: ???
  stay_over:
    expr: or(icu_discharge, death)

trigger: icu_admission

windows:
  history:  # what a model sees: the whole record so far, with the patient still alive
    start: null
    end: trigger + 24h
    start_inclusive: true
    end_inclusive: true
    has:
      death: (None, 0)
    index_timestamp: end
  first_day:  # the stay must still be going on
    start: trigger
    end: start + 24h
    start_inclusive: false  # an earlier stay may end at the instant when this one starts
    end_inclusive: true
    has:
      icu_discharge: (None, 0)
  rest_of_stay:
    start: first_day.end
    end: start -> stay_over
    start_inclusive: false
    end_inclusive: true
    label: death
