# ACES predicates for events collated with the preset mimic_iv, or for MIMIC-IV's MEDS release.
predicates:
  hospital_admission:
    code: {regex: "^HOSPITAL_ADMISSION//"}
  hospital_discharge:
    code: {regex: "^HOSPITAL_DISCHARGE//"}
  icu_admission:
    code: {regex: "^ICU_ADMISSION//"}
  icu_discharge:
    code: {regex: "^ICU_DISCHARGE//"}
  death:
    code: MEDS_DEATH
