# Lakeside's tables again, as one timeline for each patient, from birth and across all their stays.
# The codes are spelled as the presets mimic_iv and omop spell theirs.
subject_id: patient_id
default_timezone: America/Chicago
subject_splits: {method: hash, train_frac: 0.7, tuning_frac: 0.1}

reference:
  table: patients
  start_time: born_on

entries:
  # The tokenizer turns a birth into age tokens: one at the start, and one after each birthday.
  - {table: REFERENCE, literal_code: MEDS_BIRTH, time: born_on}
  - {table: REFERENCE, prefix: GENDER, code: sex, static: true}
  - {table: stays, prefix: HOSPITAL_ADMISSION, code: admission_type, time: admitted_at}
  - {table: stays, prefix: HOSPITAL_DISCHARGE, code: outcome, time: discharged_at}
  - {table: stays, filter_expr: outcome = 'expired', literal_code: MEDS_DEATH, time: discharged_at}

  # These tables name only the stay, so a join finds its patient.
  - table: transfers
    augmentation_tables: [{table: stays, key: stay_id}]
    prefix: TRANSFER_TO
    code: location
    time: time
  - table: labs
    augmentation_tables: [{table: stays, key: stay_id}]
    prefix: LAB
    code: [name, unit]
    keep_case: true
    numeric_value: value
    time: time
