# The Common Longitudinal ICU data Format (CLIF) 2.1, in Parquet or CSV. A subject is one
# hospitalization. Only clif_hospitalization is needed: what else is missing is named and skipped.
# Each fact stands at the time when it was known, so that no timeline gives away its own future.
# CLIF stores UTC. Set default_timezone to the hospital's zone to get local clock tokens.

subject_id: hospitalization_id
group_id: patient_id
comparators: bound  # a result of <0.02 counts as 0.02

subject_splits:
  train_frac: 0.7
  tuning_frac: 0.1

reference:
  table: clif_hospitalization
  start_time: admission_dttm
  end_time: discharge_dttm
  augmentation_tables:
    - table: clif_patient
      optional: true
      key: patient_id
      validation: "m:1"

entries:
  # Known on admission.
  - table: REFERENCE
    optional: true
    filter_expr: pl.col("age_at_admission").is_not_null()
    with_col_expr: pl.lit("years").alias("age_unit")
    prefix: AGE
    code: age_unit
    numeric_value: age_at_admission
    time: admission_dttm
  - {table: REFERENCE, optional: true, prefix: SEX, code: sex_category, time: admission_dttm}
  - {table: REFERENCE, optional: true, prefix: RACE, code: race_category, time: admission_dttm}
  - {table: REFERENCE, optional: true, prefix: ETHN, code: ethnicity_category, time: admission_dttm}
  - {table: REFERENCE, optional: true, prefix: ADMN, code: admission_type_category, time: admission_dttm}

  # Moves between units.
  - {table: clif_adt, optional: true, prefix: XFR-IN, code: location_category, time: in_dttm}
  - {table: clif_adt, optional: true, prefix: XFR-OUT, code: location_category, time: out_dttm}

  # Drugs that were given. The unit is part of the code, so each unit has bins of its own, and a
  # dose without a unit loses its number.
  - table: clif_medication_admin_intermittent
    optional: true
    filter_expr: pl.col("mar_action_category").str.to_lowercase().is_in(["given", "bolus"])
    with_col_expr:
      - pl.concat_str([pl.col("med_category"), pl.col("med_dose_unit").cast(str).fill_null("no_unit")], separator="_").alias("drug_and_unit")
      - pl.when(pl.col("med_dose_unit").is_not_null()).then(pl.col("med_dose")).alias("dose")
    prefix: MED-INT
    code: drug_and_unit
    numeric_value: dose
    time: admin_dttm
  - table: clif_medication_admin_continuous
    optional: true
    filter_expr: pl.col("mar_action_category").str.to_lowercase().is_in(["start", "dose_change", "going", "verify"])
    with_col_expr:
      - pl.concat_str([pl.col("med_category"), pl.col("med_dose_unit").cast(str).fill_null("no_unit")], separator="_").alias("drug_and_unit")
      - pl.when(pl.col("med_dose_unit").is_not_null()).then(pl.col("med_dose")).alias("dose")
    prefix: MED-CTS
    code: drug_and_unit
    numeric_value: dose
    time: admin_dttm
  # The end of an infusion is a word of its own: as a rate of zero it would fill the lowest bins.
  - table: clif_medication_admin_continuous
    optional: true
    filter_expr: pl.col("mar_action_category").str.to_lowercase() == "stop"
    with_col_expr: pl.concat_str([pl.col("med_category"), pl.lit("_stop")]).alias("stopped")
    prefix: MED-CTS
    code: stopped
    time: admin_dttm

  # A test is known when it is ordered, its value only when it is reported. CLIF fixes one unit
  # for each category of lab and vital. A result beyond the assay's range may be only in lab_value,
  # which is picked by a pattern so that a table may lack it.
  - {table: clif_labs, optional: true, prefix: LAB-ORD, code: lab_category, time: lab_order_dttm}
  - table: clif_labs
    optional: true
    with_col_expr: pl.coalesce(pl.col("lab_value_numeric").cast(str), pl.col("^(?i)lab_value$").str.extract("^ *([<>≤≥].*)")).alias("result")
    prefix: LAB-RES
    code: lab_category
    numeric_value: result
    time: lab_result_dttm
  - table: clif_vitals
    optional: true
    prefix: VTL
    code: vital_category
    numeric_value: vital_value
    time: recorded_dttm

  # Code status is kept by patient. Each change goes to the stay during which it was made.
  - table: clif_code_status
    optional: true
    reference_key: patient_id
    prefix: CODE
    code: code_status_category
    time: start_dttm

  # An assessment gives its score or, if it has none, its category. Free text is left out.
  - table: clif_patient_assessments
    optional: true
    filter_expr: pl.col("numerical_value").is_not_null()
    prefix: ASMT
    code: assessment_category
    numeric_value: numerical_value
    time: recorded_dttm
  - table: clif_patient_assessments
    optional: true
    filter_expr: pl.col("numerical_value").is_null() & pl.col("categorical_value").is_not_null()
    prefix: ASMT
    code: assessment_category
    text_value: categorical_value
    time: recorded_dttm

  # Breathing support: the device, the ventilator's mode and the main settings.
  - {table: clif_respiratory_support, optional: true, prefix: RESP, code: device_category, time: recorded_dttm}
  - table: clif_respiratory_support
    optional: true
    with_col_expr: pl.concat_str([pl.lit("mode_"), pl.col("mode_category")]).alias("mode")
    prefix: RESP
    code: mode
    time: recorded_dttm
  - table: clif_respiratory_support
    optional: true
    filter_expr: pl.col("fio2_set").is_not_null()
    with_col_expr: pl.lit("fio2_set").alias("measure")
    prefix: RESP
    code: measure
    numeric_value: fio2_set
    time: recorded_dttm
  - table: clif_respiratory_support
    optional: true
    filter_expr: pl.col("lpm_set").is_not_null()
    with_col_expr: pl.lit("lpm_set").alias("measure")
    prefix: RESP
    code: measure
    numeric_value: lpm_set
    time: recorded_dttm
  - table: clif_respiratory_support
    optional: true
    filter_expr: pl.col("peep_set").is_not_null()
    with_col_expr: pl.lit("peep_set").alias("measure")
    prefix: RESP
    code: measure
    numeric_value: peep_set
    time: recorded_dttm
  - table: clif_respiratory_support
    optional: true
    filter_expr: pl.col("tidal_volume_set").is_not_null()
    with_col_expr: pl.lit("tidal_volume_set").alias("measure")
    prefix: RESP
    code: measure
    numeric_value: tidal_volume_set
    time: recorded_dttm

  - {table: clif_position, optional: true, prefix: POSN, code: position_category, time: recorded_dttm}

  # Continuous dialysis.
  - {table: clif_crrt_therapy, optional: true, prefix: CRRT, code: crrt_mode_category, time: recorded_dttm}
  - table: clif_crrt_therapy
    optional: true
    filter_expr: pl.col("blood_flow_rate").is_not_null()
    with_col_expr: pl.lit("blood_flow_rate").alias("measure")
    prefix: CRRT
    code: measure
    numeric_value: blood_flow_rate
    time: recorded_dttm
  - table: clif_crrt_therapy
    optional: true
    filter_expr: pl.col("ultrafiltration_out").is_not_null()
    with_col_expr: pl.lit("ultrafiltration_out").alias("measure")
    prefix: CRRT
    code: measure
    numeric_value: ultrafiltration_out
    time: recorded_dttm

  # Known at discharge. Billing codes are assigned once the stay is over, even those marked as
  # present on admission. A code means nothing without its system, so both are in the word.
  - table: REFERENCE
    optional: true
    filter_expr: pl.col("discharge_category").str.to_lowercase().ne_missing("expired")
    prefix: DSCG
    code: discharge_category
    time: discharge_dttm
  - table: clif_hospital_diagnosis
    optional: true
    reference_key: hospitalization_id
    with_col_expr: pl.concat_str([pl.lit("dx"), pl.col("diagnosis_code_format"), pl.col("diagnosis_code")], separator="_").alias("diagnosis")
    prefix: DSCG
    code: diagnosis
    time: discharge_dttm
  - table: clif_patient_procedures
    optional: true
    reference_key: hospitalization_id
    with_col_expr: pl.concat_str([pl.lit("px"), pl.col("procedure_code_format"), pl.col("procedure_code")], separator="_").alias("procedure")
    prefix: DSCG
    code: procedure
    time: discharge_dttm

  # Outcomes to predict, each at most once in a stay, at the earliest row that has a time.
  - table: clif_adt
    optional: true
    filter_expr: pl.col("location_category").str.to_lowercase() == "icu"
    with_col_expr: pl.lit("icu_admission").alias("outcome")
    agg_expr:
      - pl.col("outcome").first()
      - pl.col("in_dttm").min()
    prefix: LABEL
    code: outcome
    time: in_dttm
  - table: clif_respiratory_support
    optional: true
    filter_expr: pl.col("device_category").str.to_lowercase() == "imv"
    with_col_expr: pl.lit("invasive_ventilation").alias("outcome")
    agg_expr:
      - pl.col("outcome").first()
      - pl.col("recorded_dttm").min()
    prefix: LABEL
    code: outcome
    time: recorded_dttm
  - table: clif_medication_admin_continuous
    optional: true
    filter_expr:
      - pl.col("med_category").str.to_lowercase().is_in(["norepinephrine", "epinephrine", "phenylephrine", "vasopressin", "dopamine", "angiotensin"])
      - pl.col("mar_action_category").str.to_lowercase().is_in(["start", "dose_change", "going", "verify"])
      - pl.col("med_dose") > 0
    with_col_expr: pl.lit("vasopressor").alias("outcome")
    agg_expr:
      - pl.col("outcome").first()
      - pl.col("admin_dttm").min()
    prefix: LABEL
    code: outcome
    time: admin_dttm
  - table: REFERENCE
    optional: true
    filter_expr: pl.col("discharge_category").str.to_lowercase() == "expired"
    with_col_expr:
      - pl.lit("death").alias("outcome")
      - pl.max_horizontal(pl.lit(None, pl.Datetime), "discharge_dttm", pl.col("^(?i)death_dttm$")).alias("died")
    prefix: LABEL
    code: outcome
    time: died
  # Some records close before the patient dies, so a death stands at the later of the two times.
  # The pattern lets death_dttm be absent, and the typed null makes an empty column one of times.
  - table: REFERENCE
    optional: true
    filter_expr: pl.col("discharge_category").str.to_lowercase() == "expired"
    with_col_expr: pl.max_horizontal(pl.lit(None, pl.Datetime), "discharge_dttm", pl.col("^(?i)death_dttm$")).alias("died")
    prefix: DSCG
    code: discharge_category
    time: died

  # The entries below are off unless `extras` names them, as in extras: [microbiology, ecmo].

  # A culture is known when it is ordered, and what grew only when that is reported.
  - extra: microbiology
    table: clif_microbiology_culture
    optional: true
    # The table has a row for each organism, and the order must not tell how many will grow.
    key: [hospitalization_id, order_dttm, fluid_category, method_category]
    agg_expr: count(*) AS organisms
    prefix: LAB-ORD//micro
    code: [method_category, fluid_category]
    time: order_dttm
  - extra: microbiology
    table: clif_microbiology_culture
    optional: true
    prefix: LAB-RES//micro
    code: [method_category, fluid_category, organism_category]
    time: result_dttm
  - extra: microbiology
    table: clif_microbiology_nonculture
    optional: true
    prefix: LAB-RES//micro
    code: [method_category, fluid_category, organism_category]
    text_value: result_category
    time: result_dttm
  # A susceptibility has no subject or time but those of its culture.
  - extra: microbiology
    table: clif_microbiology_susceptibility
    optional: true
    augmentation_tables:
      - table: clif_microbiology_culture
        key: organism_id
        agg_expr:
          - first(hospitalization_id) AS hospitalization_id
          - max(result_dttm) AS result_dttm
    prefix: LAB-RES//susceptibility
    code: antimicrobial_category
    text_value: susceptibility_category
    time: result_dttm

  # ECMO and other mechanical support, with each device's settings. Two of them have been renamed.
  - {extra: ecmo, table: clif_ecmo_mcs, optional: true, prefix: RESP//mcs, code: device_category, time: recorded_dttm}
  - extra: ecmo
    table: clif_ecmo_mcs
    optional: true
    filter_expr: flow IS NOT NULL
    prefix: RESP//mcs_flow
    code: [device_category]
    numeric_value: flow
    time: recorded_dttm
  - extra: ecmo
    table: clif_ecmo_mcs
    optional: true
    optional_columns: [sweep, sweep_set]
    filter_expr: sweep IS NOT NULL OR sweep_set IS NOT NULL
    with_col_expr: coalesce(sweep_set::DOUBLE, sweep::DOUBLE) AS setting
    prefix: RESP//mcs_sweep
    code: [device_category]
    numeric_value: setting
    time: recorded_dttm
  - extra: ecmo
    table: clif_ecmo_mcs
    optional: true
    optional_columns: [fdo2, fdo2_set]
    filter_expr: fdo2 IS NOT NULL OR fdo2_set IS NOT NULL
    with_col_expr: coalesce(fdo2_set::DOUBLE, fdo2::DOUBLE) AS setting
    prefix: RESP//mcs_fdo2
    code: [device_category]
    numeric_value: setting
    time: recorded_dttm

  # Fluids, in mL.
  - extra: intake_output
    table: clif_intake_output
    optional: true
    with_col_expr: CASE WHEN in_out_flag THEN 'intake' WHEN NOT in_out_flag THEN 'output' END AS direction
    prefix: VTL
    code: [direction, fluid_name]
    numeric_value: amount
    time: intake_dttm
