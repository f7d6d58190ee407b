# The OMOP Common Data Model 5.3 and 5.4, in CSV or Parquet. A subject is one person. Only the person
# table is needed: what else is missing is named and skipped.
#
# A code is its domain, a system and an item:
#   CONDITION//SNOMED//44054006    the concept's vocabulary and its code there
#   CONDITION//CONCEPT//201826     the concept id, where the concept table is absent or lacks it
#   CONDITION//SOURCE//250.01      the source value, where the concept is 0 or empty
#
# A fact stands at its _datetime. If that is missing or only midnight, it stands at the end of its
# day, so that it is not known too early.

subject_id: person_id
comparators: bound  # a result of <0.02 counts as 0.02

subject_splits:
  method: hash  # a person keeps their split as the data grows
  train_frac: 0.7
  tuning_frac: 0.1

reference:
  table: person
  optional_columns: [birth_datetime, year_of_birth, month_of_birth, day_of_birth]
  # The standard requires only the year. Some exports write 0 for a month or day that they hide.
  with_col_expr: >-
    pl.coalesce(pl.col("birth_datetime").cast(pl.Datetime("us")), pl.datetime(pl.col("year_of_birth").cast(int),
    pl.col("month_of_birth").cast(int).fill_null(1).clip(1), pl.col("day_of_birth").cast(int).fill_null(1).clip(1))).alias("born")
  start_time: born

entries:
  - {table: REFERENCE, literal_code: MEDS_BIRTH, time: born}

  # One death for each person, though some exports have a row for each cause. The cause is left
  # out, since it is settled later.
  - table: death
    optional: true
    optional_columns: [death_datetime, death_date]
    agg_expr:
      - first(death_datetime ORDER BY death_date, death_datetime) AS death_datetime
      - min(death_date) AS death_date
    literal_code: MEDS_DEATH
    time: death_datetime
    fallback_date: death_date

  # The entries below take their shared keys from the first one that has them.
  - <<: &coded
      optional: true
      code: [vocabulary, item]
      keep_case: true
      description: c_concept_name
    table: person
    optional_columns: [gender_concept_id, gender_source_value]
    augmentation_tables:
      - &concept
        table: concept
        optional: true
        optional_columns: [concept_name]
        stray_quotes: keep  # Athena separates with tabs, and quotes nothing
        with_col_expr:  # concept 0 is listed too, as "No matching concept"
          - CASE WHEN concept_id <> 0 THEN vocabulary_id::TEXT END AS vocabulary_id
          - CASE WHEN concept_id <> 0 THEN concept_code::TEXT END AS concept_code
          - CASE WHEN concept_id <> 0 THEN concept_name::TEXT END AS concept_name
        key: concept_id
        left_key: gender_concept_id
        column_prefix: c_
    filter_expr: gender_concept_id <> 0 OR gender_source_value IS NOT NULL
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN gender_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(gender_concept_id::BIGINT, 0)::TEXT, gender_source_value::TEXT) AS item
    prefix: GENDER
    static: true
  - <<: *coded
    table: person
    optional_columns: [race_concept_id, race_source_value]
    augmentation_tables: [{<<: *concept, left_key: race_concept_id}]
    filter_expr: race_concept_id <> 0 OR race_source_value IS NOT NULL
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN race_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(race_concept_id::BIGINT, 0)::TEXT, race_source_value::TEXT) AS item
    prefix: RACE
    static: true
  - <<: *coded
    table: person
    optional_columns: [ethnicity_concept_id, ethnicity_source_value]
    augmentation_tables: [{<<: *concept, left_key: ethnicity_concept_id}]
    filter_expr: ethnicity_concept_id <> 0 OR ethnicity_source_value IS NOT NULL
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN ethnicity_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(ethnicity_concept_id::BIGINT, 0)::TEXT, ethnicity_source_value::TEXT) AS item
    prefix: ETHNICITY
    static: true

  # Visits. Where the patient goes next is known only at the end. CDM 5.4 renamed both places.
  - <<: *coded
    table: visit_occurrence
    optional_columns: [visit_start_datetime, visit_start_date, visit_source_value]
    augmentation_tables: [{<<: *concept, left_key: visit_concept_id}]
    time: visit_start_datetime
    fallback_date: visit_start_date
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN visit_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(visit_concept_id::BIGINT, 0)::TEXT, visit_source_value::TEXT) AS item
    prefix: VISIT  # which sorts before VISIT_END, where the two share a day
  - <<: *coded
    table: visit_occurrence
    optional_columns: [visit_end_datetime, visit_end_date, visit_source_value]
    augmentation_tables: [{<<: *concept, left_key: visit_concept_id}]
    time: visit_end_datetime
    fallback_date: visit_end_date
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN visit_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(visit_concept_id::BIGINT, 0)::TEXT, visit_source_value::TEXT) AS item
    prefix: VISIT_END
  - <<: *coded
    table: visit_occurrence
    optional_columns: [visit_start_datetime, visit_start_date, admitted_from_concept_id, admitted_from_source_value, admitting_source_concept_id, admitting_source_value]
    augmentation_tables:
      - {<<: *concept, left_key: admitted_from_concept_id}
      - {<<: *concept, left_key: admitting_source_concept_id, column_prefix: old_}
    filter_expr: admitted_from_concept_id <> 0 OR admitting_source_concept_id <> 0 OR coalesce(admitted_from_source_value::TEXT, admitting_source_value::TEXT) IS NOT NULL
    time: visit_start_datetime
    fallback_date: visit_start_date
    with_col_expr:
      - coalesce(c_vocabulary_id, old_vocabulary_id, CASE WHEN admitted_from_concept_id <> 0 OR admitting_source_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, old_concept_code, nullif(coalesce(admitted_from_concept_id::BIGINT, admitting_source_concept_id::BIGINT), 0)::TEXT, admitted_from_source_value::TEXT, admitting_source_value::TEXT) AS item
      - coalesce(c_concept_name, old_concept_name) AS place
    prefix: ADMITTED_FROM
    description: place
  - <<: *coded
    table: visit_occurrence
    optional_columns: [visit_end_datetime, visit_end_date, discharged_to_concept_id, discharged_to_source_value, discharge_to_concept_id, discharge_to_source_value]
    augmentation_tables:
      - {<<: *concept, left_key: discharged_to_concept_id}
      - {<<: *concept, left_key: discharge_to_concept_id, column_prefix: old_}
    filter_expr: discharged_to_concept_id <> 0 OR discharge_to_concept_id <> 0 OR coalesce(discharged_to_source_value::TEXT, discharge_to_source_value::TEXT) IS NOT NULL
    time: visit_end_datetime
    fallback_date: visit_end_date
    with_col_expr:
      - coalesce(c_vocabulary_id, old_vocabulary_id, CASE WHEN discharged_to_concept_id <> 0 OR discharge_to_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, old_concept_code, nullif(coalesce(discharged_to_concept_id::BIGINT, discharge_to_concept_id::BIGINT), 0)::TEXT, discharged_to_source_value::TEXT, discharge_to_source_value::TEXT) AS item
      - coalesce(c_concept_name, old_concept_name) AS place
    prefix: DISCHARGED_TO
    description: place

  # These stand at their start. Their ends are often inferred afterwards, and are left out.
  - <<: *coded
    table: condition_occurrence
    optional_columns: [condition_start_datetime, condition_start_date, condition_source_value]
    augmentation_tables: [{<<: *concept, left_key: condition_concept_id}]
    time: condition_start_datetime
    fallback_date: condition_start_date
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN condition_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(condition_concept_id::BIGINT, 0)::TEXT, condition_source_value::TEXT) AS item
    prefix: CONDITION
    hierarchy: &is_a
      table: concept_relationship
      optional: true
      optional_columns: [invalid_reason]
      filter_expr: relationship_id = 'Is a' AND coalesce(invalid_reason::TEXT, '') = ''
      key: concept_id_1
      parent: concept_id_2
      column: condition_concept_id
  - <<: *coded
    table: drug_exposure
    optional_columns: [drug_exposure_start_datetime, drug_exposure_start_date, drug_source_value]
    augmentation_tables: [{<<: *concept, left_key: drug_concept_id}]
    time: drug_exposure_start_datetime
    fallback_date: drug_exposure_start_date
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN drug_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(drug_concept_id::BIGINT, 0)::TEXT, drug_source_value::TEXT) AS item
    prefix: DRUG
    hierarchy: {<<: *is_a, column: drug_concept_id}
  - <<: *coded
    table: procedure_occurrence
    optional_columns: [procedure_datetime, procedure_date, procedure_source_value]
    augmentation_tables: [{<<: *concept, left_key: procedure_concept_id}]
    time: procedure_datetime
    fallback_date: procedure_date
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN procedure_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(procedure_concept_id::BIGINT, 0)::TEXT, procedure_source_value::TEXT) AS item
    prefix: PROCEDURE
    hierarchy: {<<: *is_a, column: procedure_concept_id}
  - <<: *coded
    table: device_exposure
    optional_columns: [device_exposure_start_datetime, device_exposure_start_date, device_source_value]
    augmentation_tables: [{<<: *concept, left_key: device_concept_id}]
    time: device_exposure_start_datetime
    fallback_date: device_exposure_start_date
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN device_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(device_concept_id::BIGINT, 0)::TEXT, device_source_value::TEXT) AS item
    prefix: DEVICE
    hierarchy: {<<: *is_a, column: device_concept_id}

  # The unit ends the code, so each unit has bins of its own. The text is the operator of a result
  # beyond the assay's range, or else the answer: its concept or, with no number, the source's word.
  - <<: *coded
    table: measurement
    optional_columns: [measurement_datetime, measurement_date, measurement_time, measurement_source_value, operator_concept_id, value_as_number, value_as_concept_id, value_source_value, unit_concept_id, unit_source_value]
    augmentation_tables:
      - {<<: *concept, left_key: measurement_concept_id}
      - &unit {<<: *concept, left_key: unit_concept_id, column_prefix: u_}
      - &answer {<<: *concept, left_key: value_as_concept_id, column_prefix: a_}
    time: measurement_datetime
    fallback_date: measurement_date
    fallback_time: measurement_time  # where older exports keep the time of day
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN measurement_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(measurement_concept_id::BIGINT, 0)::TEXT, measurement_source_value::TEXT) AS item
      - &unit_code coalesce(u_concept_code, nullif(unit_concept_id::BIGINT, 0)::TEXT, unit_source_value::TEXT) AS unit
      - pl.coalesce(pl.col("value_as_number").cast(str), pl.col("value_source_value").str.extract("^ *((?:[<>]=? *)?-?[0-9]*[.]?[0-9]+) *$")).alias("result")
      - >-
        coalesce(
          CASE operator_concept_id::BIGINT WHEN 4171756 THEN '<' WHEN 4171754 THEN '<=' WHEN 4172704 THEN '>' WHEN 4171755 THEN '>=' END,
          a_concept_name,
          nullif(value_as_concept_id::BIGINT, 0)::TEXT,
          CASE
            WHEN regexp_matches(value_source_value, '^ *([<>]=? *)?-?[0-9]*[.]?[0-9]+ *$') THEN nullif(trim(value_source_value, ' -.0123456789'), '')
            WHEN value_as_number IS NULL THEN nullif(value_source_value::TEXT, '')
          END
        ) AS answer
    prefix: MEASUREMENT
    code: [vocabulary, item, unit]
    numeric_value: result
    text_value: answer
    hierarchy: {<<: *is_a, column: measurement_concept_id}
  - <<: *coded
    table: observation
    optional_columns: [observation_datetime, observation_date, observation_source_value, value_as_number, value_as_concept_id, value_as_string, value_source_value, unit_concept_id, unit_source_value]
    augmentation_tables: [{<<: *concept, left_key: observation_concept_id}, *unit, *answer]
    time: observation_datetime
    fallback_date: observation_date
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN observation_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(observation_concept_id::BIGINT, 0)::TEXT, observation_source_value::TEXT) AS item
      - *unit_code
      - coalesce(a_concept_name, nullif(value_as_concept_id::BIGINT, 0)::TEXT, CASE WHEN value_as_number IS NULL THEN coalesce(nullif(value_as_string::TEXT, ''), nullif(value_source_value::TEXT, '')) END) AS answer
    prefix: OBSERVATION
    code: [vocabulary, item, unit]
    numeric_value: value_as_number
    text_value: answer
    hierarchy: {<<: *is_a, column: observation_concept_id}

  # Moves within a visit, such as to intensive care. Many exports only repeat the visit here.
  - <<: *coded
    table: visit_detail
    optional_columns: [visit_detail_start_datetime, visit_detail_start_date, visit_detail_source_value]
    augmentation_tables: [{<<: *concept, left_key: visit_detail_concept_id}]
    time: visit_detail_start_datetime
    fallback_date: visit_detail_start_date
    with_col_expr:
      - coalesce(c_vocabulary_id, CASE WHEN visit_detail_concept_id <> 0 THEN 'CONCEPT' ELSE 'SOURCE' END) AS vocabulary
      - coalesce(c_concept_code, nullif(visit_detail_concept_id::BIGINT, 0)::TEXT, visit_detail_source_value::TEXT) AS item
    prefix: TRANSFER_TO
    extra: visit_detail
