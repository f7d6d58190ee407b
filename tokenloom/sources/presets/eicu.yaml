# The eICU Collaborative Research Database 2.0. A subject is one unit stay. Only the patient table
# is needed: what else is missing is named and skipped.
# Each fact stands at the time when it was known, so that no timeline gives away its own future.

subject_id: patientunitstayid
group_id: uniquepid
comparators: bound  # a result of <0.02 counts as 0.02

# eICU has no dates, only minutes from unit admission. Every stay starts on a nominal 1 January
# 2000, at its true time of day, so gaps and clock tokens are right and dates mean nothing.
default_timezone: UTC  # keep it: a zone with summer time would shift the clock
reference:
  table: patient
  with_col_expr: (pl.lit("2000-01-01 ") + pl.col("unitadmittime24").cast(pl.String)).alias("unit_admitted")
  start_time: unit_admitted
  end_time: unitdischargeoffset
  offset_unit: minutes

# Labs and orders run on after the patient has left the unit. The timeline ends with the stay.
max_lookahead_days: 0

# With no dates, there is no order to split by.
subject_splits:
  method: hash
  train_frac: 0.7
  tuning_frac: 0.1

entries:
  # Known on admission. Ages above 89 are hidden as "> 89", and count as 90.
  # apacheadmissiondx is left out, because the table does not say when it was entered.
  - table: REFERENCE
    filter_expr: pl.col("age").is_not_null()
    with_col_expr:
      - pl.lit("years").alias("age_unit")
      - pl.col("age").cast(pl.String).str.replace("> *89", "90").alias("age_in_years")
    prefix: AGE
    code: age_unit
    numeric_value: age_in_years
    time: unit_admitted
  - {table: REFERENCE, prefix: SEX, code: gender, time: unit_admitted}
  - {table: REFERENCE, prefix: RACE, code: ethnicity, time: unit_admitted}  # it holds both
  - {table: REFERENCE, prefix: ADMN, code: unitadmitsource, time: unit_admitted}
  - {table: REFERENCE, prefix: XFR-IN, code: unittype, time: unit_admitted}
  - table: REFERENCE
    filter_expr: pl.col("admissionheight").is_not_null()
    with_col_expr: pl.lit("height_cm").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: admissionheight
    time: unit_admitted
  - table: REFERENCE
    filter_expr: pl.col("admissionweight").is_not_null()
    with_col_expr: pl.lit("weight_kg").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: admissionweight
    time: unit_admitted

  # Drug orders, once they are both written and due: many are entered after their start. An order
  # without a name goes by its HICL ingredient code. The dosage is free text, and is left out.
  - table: medication
    optional: true
    filter_expr: pl.col("drugordercancelled").str.to_lowercase().is_in(["yes", "true"]).fill_null(False).not_()
    with_col_expr:
      - pl.coalesce([pl.col("drugname").cast(str), pl.lit("hicl_") + pl.col("drughiclseqno").cast(pl.Float64).cast(pl.Int64).cast(pl.String)]).alias("drug")
      - pl.max_horizontal([pl.col("drugorderoffset").cast(pl.Float64), pl.col("drugstartoffset").cast(pl.Float64)]).alias("due")
    prefix: MED-INT
    code: drug
    time: due
    offset_unit: minutes

  # An infusion's name ends in its unit, as in "Propofol (ml/hr)". Without one it loses its rate,
  # so that different units never share bins.
  - table: infusionDrug
    optional: true
    with_col_expr: pl.when(pl.col("drugname").str.contains("[(][^()]+/[^()]+[)] *$")).then(pl.col("drugrate")).alias("rate")
    prefix: MED-CTS
    code: drugname
    numeric_value: rate
    time: infusionoffset
    offset_unit: minutes

  # A test is known when the sample is drawn, its value only when it was last entered. A result
  # beyond the assay's range is only in labresulttext, which is picked by a pattern so that a table
  # may lack it. Other text is left out, because it is not converted to the unit of labresult.
  - {table: lab, optional: true, prefix: LAB-ORD, code: labname, time: labresultoffset, offset_unit: minutes}
  - table: lab
    optional: true
    with_col_expr:
      - pl.coalesce(pl.col("labresult").cast(str), pl.col("^(?i)labresulttext$").str.extract("^ *([<>≤≥].*)")).alias("result")
      - pl.max_horizontal([pl.col("labresultoffset").cast(pl.Float64), pl.col("labresultrevisedoffset").cast(pl.Float64)]).alias("reported")
    prefix: LAB-RES
    code: labname
    numeric_value: result
    time: reported
    offset_unit: minutes

  # The monitor, every five minutes, under CLIF's names. Its pressures are from an arterial line.
  - table: vitalPeriodic
    optional: true
    filter_expr: pl.col("heartrate").is_not_null()
    with_col_expr: pl.lit("heart_rate").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: heartrate
    time: observationoffset
    offset_unit: minutes
  - table: vitalPeriodic
    optional: true
    filter_expr: pl.col("respiration").is_not_null()
    with_col_expr: pl.lit("respiratory_rate").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: respiration
    time: observationoffset
    offset_unit: minutes
  - table: vitalPeriodic
    optional: true
    filter_expr: pl.col("sao2").is_not_null()
    with_col_expr: pl.lit("spo2").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: sao2
    time: observationoffset
    offset_unit: minutes
  - table: vitalPeriodic
    optional: true
    filter_expr: pl.col("temperature").is_not_null()
    with_col_expr: pl.lit("temp_c").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: temperature
    time: observationoffset
    offset_unit: minutes
  - table: vitalPeriodic
    optional: true
    filter_expr: pl.col("systemicsystolic").is_not_null()
    with_col_expr: pl.lit("sbp").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: systemicsystolic
    time: observationoffset
    offset_unit: minutes
  - table: vitalPeriodic
    optional: true
    filter_expr: pl.col("systemicdiastolic").is_not_null()
    with_col_expr: pl.lit("dbp").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: systemicdiastolic
    time: observationoffset
    offset_unit: minutes
  - table: vitalPeriodic
    optional: true
    filter_expr: pl.col("systemicmean").is_not_null()
    with_col_expr: pl.lit("map").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: systemicmean
    time: observationoffset
    offset_unit: minutes

  # Pressures from the cuff.
  - table: vitalAperiodic
    optional: true
    filter_expr: pl.col("noninvasivesystolic").is_not_null()
    with_col_expr: pl.lit("sbp").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: noninvasivesystolic
    time: observationoffset
    offset_unit: minutes
  - table: vitalAperiodic
    optional: true
    filter_expr: pl.col("noninvasivediastolic").is_not_null()
    with_col_expr: pl.lit("dbp").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: noninvasivediastolic
    time: observationoffset
    offset_unit: minutes
  - table: vitalAperiodic
    optional: true
    filter_expr: pl.col("noninvasivemean").is_not_null()
    with_col_expr: pl.lit("map").alias("measure")
    prefix: VTL
    code: measure
    numeric_value: noninvasivemean
    time: observationoffset
    offset_unit: minutes

  # The problem list and the plan, when they were entered. Their activeupondischarge columns are
  # known only at discharge, and are not used.
  - table: diagnosis
    optional: true
    with_col_expr: (pl.lit("dx_") + pl.col("diagnosisstring")).alias("diagnosis")
    prefix: ASMT
    code: diagnosis
    time: diagnosisoffset
    offset_unit: minutes
  - table: treatment
    optional: true
    with_col_expr: (pl.lit("plan_") + pl.col("treatmentstring")).alias("plan")
    prefix: ASMT
    code: plan
    time: treatmentoffset
    offset_unit: minutes

  # Known on leaving the unit. How the hospital stay ends is known later still, and is left out.
  - {table: REFERENCE, prefix: DSCG, code: unitdischargelocation, time: unitdischargeoffset, offset_unit: minutes}
  - table: REFERENCE
    # Where the status is blank, the destination tells.
    filter_expr: >-
      (pl.col("unitdischargestatus").str.to_lowercase() == "expired")
      | ((pl.col("unitdischargestatus").cast(str).fill_null("") == "")
      & (pl.col("unitdischargelocation").str.to_lowercase() == "death"))
    with_col_expr: pl.lit("death").alias("outcome")
    prefix: LABEL
    code: outcome
    time: unitdischargeoffset
    offset_unit: minutes

  # The entries below are off unless `extras` names them, as in extras: [nurse_charting].
  # A charted value stands at the later of the time that it is for and the time that it was entered.
  # It is typed freely: a number, perhaps with a percent sign, is a value, and all else is text.
  - extra: nurse_charting
    table: nurseCharting
    optional: true
    with_col_expr:
      - greatest(nursingchartoffset::DOUBLE, nursingchartentryoffset::DOUBLE) AS entered
      - pl.col("nursingchartvalue").str.extract("^ *(-?[0-9]*[.]?[0-9]+) *%? *$").alias("number")
      - CASE WHEN NOT regexp_matches(nursingchartvalue, '^ *-?[0-9]*[.]?[0-9]+ *%? *$') THEN nursingchartvalue::TEXT END AS words
    prefix: ASMT
    code: [nursingchartcelltypevallabel, nursingchartcelltypevalname]
    numeric_value: number
    text_value: words
    time: entered
    offset_unit: minutes
  - extra: respiratory_charting
    table: respiratoryCharting
    optional: true
    with_col_expr:
      - greatest(respchartoffset::DOUBLE, respchartentryoffset::DOUBLE) AS entered
      - pl.col("respchartvalue").str.extract("^ *(-?[0-9]*[.]?[0-9]+) *%? *$").alias("number")
      - CASE WHEN NOT regexp_matches(respchartvalue, '^ *-?[0-9]*[.]?[0-9]+ *%? *$') THEN respchartvalue::TEXT END AS words
    prefix: RESP
    code: respchartvaluelabel
    numeric_value: number
    text_value: words
    time: entered
    offset_unit: minutes
