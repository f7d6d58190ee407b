subject_id: stay
default_timezone: America/Chicago
subject_splits: {train_frac: 0.5, tuning_frac: 0.25}
reference: {table: stays, start_time: admitted, end_time: discharged}
entries:
  - {table: labs, prefix: LAB-RES, code: test, numeric_value: result, time: reported}
  - {table: REFERENCE, prefix: DSCG, code: outcome, time: discharged}
