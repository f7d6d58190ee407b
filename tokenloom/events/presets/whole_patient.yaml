# Tokenizer settings for one timeline from birth to death, as the presets mimic_iv and omop collate it.

# Time: the age at each birthday, and gaps of any length.
insert_age: true
insert_spacers: true
repeat_spacers: true

# Values: every bin has a token and training values, and a value that cannot be ranked gets no bin.
complete_vocabulary: true
tie_aware_bins: true
bin_codes_without_breaks: false

# Rare words take a broader token. One subject's words do so in training too, so a model learns those tokens.
min_training_subjects: 2
max_vocab_size: 32768
fall_back_to_code: true
fall_back_to_parents: true

# Events of one time: arrivals, then what was found and done, departures, billing, and a death last.
ordering: [
  TIME, CLCK, AGE, GENDER, RACE, ETHNICITY,
  ED_REGISTRATION, ED_OUT, HOSPITAL_ADMISSION, VISIT, ADMITTED_FROM, TRANSFER_TO, ICU_ADMISSION,
  OBSERVATION, MEASUREMENT, LAB, MICROBIOLOGY, SUBJECT_FLUID_OUTPUT,
  Blood Pressure, Weight (Lbs), Height (Inches), BMI (kg/m2),
  CONDITION, DEVICE, DRUG, MEDICATION, INFUSION_END, INFUSION_START, PROCEDURE,
  ICU_DISCHARGE, HOSPITAL_DISCHARGE, DISCHARGED_TO, VISIT_END, DIAGNOSIS, HCPCS, DRG,
  MEDS_DEATH,
]
