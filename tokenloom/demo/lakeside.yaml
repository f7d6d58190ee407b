# How Lakeside's Parquet tables, in data/lakeside, become events.
subject_id: stay_id  # one timeline for each stay
group_id: patient_id  # a patient's stays share a split
default_timezone: America/Chicago

# The earliest patients train, and the latest 20% are held out.
subject_splits: {train_frac: 0.7, tuning_frac: 0.1}

# The table with one row for each subject. Entries call it REFERENCE.
reference:
  table: stays
  start_time: admitted_at
  end_time: discharged_at

# Each entry turns the rows of a table into events. A code is the prefix, //, and a column's value.
entries:
  - table: REFERENCE
    with_col_expr: pl.lit("years").alias("age_unit")
    prefix: AGE
    code: age_unit
    numeric_value: age
    time: admitted_at
  - {table: REFERENCE, prefix: SEX, code: sex, time: admitted_at}
  - {table: REFERENCE, prefix: ADMN, code: admission_type, time: admitted_at}
  - {table: transfers, prefix: XFR-IN, code: location, time: time}

  # Two entries share this table. The accounting shows each one's filter dropping the other's rows.
  - table: medications
    filter_expr: pl.col("infusion")
    prefix: MED-CTS
    code: name
    numeric_value: dose
    time: time
  - table: medications
    filter_expr: ~pl.col("infusion")
    prefix: MED-INT
    code: name
    time: time

  - {table: labs, prefix: LAB-RES, code: name, numeric_value: value, time: time}
  - {table: vitals, prefix: VTL, code: name, numeric_value: value, time: time}

  # The outcome is a column of the stay, but it is not known until discharge.
  - {table: REFERENCE, prefix: DSCG, code: outcome, time: discharged_at}
