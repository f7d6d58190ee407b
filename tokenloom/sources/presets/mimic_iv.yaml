# MIMIC-IV 2.2 and 3.1, as PhysioNet ships them. A subject is one patient, over all their stays.
# Only hosp/patients and hosp/admissions are needed: what else is missing is named and skipped.
# Codes are spelled as in the MEDS release of MIMIC-IV, since published task files name them so.
# Each fact stands at the time when it was known, so that no timeline gives away its own future.

subject_id: subject_id
comparators: bound  # a result of <0.02 counts as 0.02
default_timezone: UTC  # keep it: the dates are shifted, so no zone's summer time fits them

subject_splits:
  method: hash  # a patient keeps their split from one version to the next
  train_frac: 0.7
  tuning_frac: 0.1

# MIMIC gives an age in one year, so a birth is on 1 January. Ages above 89 are hidden as 91.
reference:
  table: hosp/patients
  with_col_expr: pl.datetime(pl.col("anchor_year").cast(int) - pl.col("anchor_age").cast(int), 1, 1).alias("born")
  start_time: born

entries:
  - {table: REFERENCE, literal_code: MEDS_BIRTH, time: born}
  - {table: REFERENCE, prefix: GENDER, code: gender, keep_case: true, static: true}

  # A death in hospital has a time. One with only a date stands at the end of that day.
  - table: hosp/patients
    augmentation_tables: [{table: hosp/admissions, key: subject_id, agg_expr: min(deathtime::TIMESTAMP) AS deathtime}]
    filter_expr: deathtime IS NOT NULL OR dod IS NOT NULL
    with_col_expr: coalesce(deathtime, dod::TIMESTAMP) AS died
    literal_code: MEDS_DEATH
    time: died
    fix_date_to_time: true

  # Stays, and moves within them. Where a patient goes is known only when they leave.
  - {table: hosp/admissions, filter_expr: edregtime IS NOT NULL, literal_code: ED_REGISTRATION, time: edregtime}
  - {table: hosp/admissions, filter_expr: edouttime IS NOT NULL, literal_code: ED_OUT, time: edouttime}
  - {table: hosp/admissions, prefix: HOSPITAL_ADMISSION, code: [admission_type, admission_location], keep_case: true, time: admittime}
  - table: hosp/admissions
    # Some records close before they open, or before the patient dies, and would foretell the death.
    with_col_expr: &discharged greatest(admittime::TIMESTAMP, dischtime::TIMESTAMP, deathtime::TIMESTAMP) AS discharged
    prefix: HOSPITAL_DISCHARGE
    code: [discharge_location]
    keep_case: true
    time: discharged
    fix_date_to_time: true
  - {table: hosp/transfers, optional: true, prefix: TRANSFER_TO, code: [eventtype, careunit], keep_case: true, time: intime}
  - {table: icu/icustays, optional: true, prefix: ICU_ADMISSION, code: [first_careunit], keep_case: true, time: intime}
  - {table: icu/icustays, optional: true, prefix: ICU_DISCHARGE, code: [last_careunit], keep_case: true, time: outtime}

  # A result stands at the time when it was stored, and never before the time that it is for.
  # Its text is kept only if it has no number. Three underscores replace what was de-identified.
  # Many labs, such as a normal troponin, have their result only as the opening of their comment:
  # "NEG." or "<0.01*.  Further words."
  - &result
    table: hosp/labevents
    optional: true
    optional_columns: [comments]
    augmentation_tables: [{table: hosp/d_labitems, optional: true, key: itemid, column_prefix: d_, optional_columns: [label]}]
    with_col_expr:
      - &stored greatest(charttime::TIMESTAMP, storetime::TIMESTAMP) AS stored
      - >-
        pl.coalesce(pl.col("valuenum").cast(str), pl.coalesce(pl.when(~pl.col("value").cast(str).is_in(["___", ""])).then(pl.col("value").cast(str)),
        pl.col("comments").cast(str)).str.extract("^ *([<>]=? *-?[0-9]*[.]?[0-9]+) *(?:$|[*]?[.](?: |$))")).alias("number")
      - >-
        pl.when(pl.col("valuenum").is_null()).then(pl.coalesce(pl.when(~pl.col("value").cast(str).is_in(["___", ""])).then(pl.col("value").cast(str)),
        pl.col("comments").str.extract("^([^_]{1,24}?) *[*]?[.](?: |$)"))).alias("words")
    prefix: LAB
    code: [itemid, valueuom]
    keep_case: true
    numeric_value: number
    text_value: words
    time: stored
    description: d_label
  - <<: *result
    table: icu/chartevents
    augmentation_tables: &items [{table: icu/d_items, optional: true, key: itemid, column_prefix: d_, optional_columns: [label]}]
    optional_columns: []
    with_col_expr:
      - *stored
      - pl.coalesce(pl.col("valuenum").cast(str), pl.col("value").str.extract("^ *([<>]=? *-?[0-9]*[.]?[0-9]+) *$")).alias("number")
      - CASE WHEN valuenum IS NULL THEN nullif(value::TEXT, '___') END AS words
  - table: icu/outputevents
    optional: true
    augmentation_tables: *items
    with_col_expr: *stored
    prefix: SUBJECT_FLUID_OUTPUT
    code: [itemid, valueuom]
    keep_case: true
    numeric_value: value
    time: stored
    description: d_label

  # Weights, heights and blood pressures from clinics, which have only a date.
  - &clinic
    table: hosp/omr
    optional: true
    filter_expr: NOT contains(result_value, '/')
    code: [result_name]
    keep_case: true
    numeric_value: result_value
    time: chartdate
    fix_date_to_time: true
  - <<: *clinic
    filter_expr: contains(result_value, '/')
    with_col_expr: ["'systolic' AS part", "split_part(result_value, '/', 1) AS result_value"]
    code: [result_name, part]
  - <<: *clinic
    filter_expr: contains(result_value, '/')
    with_col_expr: ["'diastolic' AS part", "split_part(result_value, '/', 2) AS result_value"]
    code: [result_name, part]

  # Drug orders, and what became of each dose. An order that stops before it starts was cancelled.
  - &order
    table: hosp/prescriptions
    optional: true
    filter_expr: (stoptime::TIMESTAMP < starttime::TIMESTAMP) IS NOT TRUE
    prefix: MEDICATION//START
    code: [drug]
    keep_case: true
    time: starttime
  - {<<: *order, prefix: MEDICATION//STOP, time: stoptime}
  - {table: hosp/emar, optional: true, with_col_expr: *stored, prefix: MEDICATION, code: [medication, event_txt], keep_case: true, time: stored}

  # Infusions and bedside procedures. How much was given is known only at the end. The code has no
  # unit, and some drugs are given in several, so the unit is the text.
  - &action
    table: icu/inputevents
    optional: true
    augmentation_tables: *items
    prefix: INFUSION_START
    code: [itemid]
    keep_case: true
    numeric_value: rate
    text_value: rateuom
    time: starttime
    description: d_label
  - {<<: *action, prefix: INFUSION_END, numeric_value: amount, text_value: amountuom, time: endtime}
  - {<<: *action, table: icu/procedureevents, prefix: PROCEDURE//START, numeric_value: null, text_value: null}
  - {<<: *action, table: icu/procedureevents, prefix: PROCEDURE//END, numeric_value: null, text_value: null, time: endtime}

  # Billing codes are assigned once the stay is over, whatever date a procedure has.
  # An ICD code's parent is the code without its last character, up to its category.
  - &billed
    table: hosp/diagnoses_icd
    optional: true
    augmentation_tables:
      - &stay {table: hosp/admissions, key: hadm_id}
      - {table: hosp/d_icd_diagnoses, optional: true, key: [icd_code, icd_version], column_prefix: d_, optional_columns: [long_title]}
    with_col_expr: *discharged
    prefix: DIAGNOSIS//ICD
    code: [icd_version, icd_code]
    keep_case: true
    time: discharged
    fix_date_to_time: true
    description: d_long_title
    hierarchy:
      column: icd_code
      # A category has three characters, or four for the external causes of ICD-9.
      parent_expr: CASE WHEN length(icd_code) > (CASE WHEN icd_version = 9 AND starts_with(icd_code, 'E') THEN 4 ELSE 3 END) THEN left(icd_code, -1) END
  - <<: *billed
    table: hosp/procedures_icd
    augmentation_tables:
      - *stay
      - {table: hosp/d_icd_procedures, optional: true, key: [icd_code, icd_version], column_prefix: d_, optional_columns: [long_title]}
    prefix: PROCEDURE//ICD
    hierarchy:
      column: icd_code
      parent_expr: CASE WHEN length(icd_code) > (CASE WHEN icd_version = 9 THEN 2 ELSE 3 END) THEN left(icd_code, -1) END
  - <<: *billed
    table: hosp/drgcodes
    augmentation_tables: [*stay]
    with_col_expr: [*discharged, drg_code::BIGINT AS drg_number]  # 021 is spelled 21
    prefix: DRG
    code: [drg_type, drg_number, description]
    description: description
    hierarchy: null
  - {<<: *billed, table: hosp/hcpcsevents, augmentation_tables: [*stay], prefix: HCPCS, code: [short_description], description: short_description, hierarchy: null}

  # What grew, and its susceptibility to each antibiotic, when that was last reported. This is off
  # unless you set extras: [microbiology].
  - extra: microbiology
    table: hosp/microbiologyevents
    optional: true
    with_col_expr: ab_name || ' ' || interpretation AS susceptibility
    prefix: MICROBIOLOGY
    code: [test_name, org_name]
    keep_case: true
    text_value: susceptibility
    time: storetime
    fallback_date: storedate
