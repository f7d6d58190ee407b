# Common names and units of laboratory tests and vital signs, for drafting code maps.
# Model-written from general knowledge, for no hospital in particular. Not clinically reviewed.

# Each line has the names of one thing. Word order inside a code is handled elsewhere.
synonyms:
  # Blood count
  - hemoglobin, haemoglobin, hgb, hb
  - hematocrit, haematocrit, hct, packed cell volume, pcv
  - leukocytes, leucocytes, white blood cells, white cells, wbc, wcc
  - erythrocytes, red blood cells, red cells, rbc
  - platelets, thrombocytes, plt
  - neutrophils, polymorphonuclear cells, polys, pmn, segs, neut
  - lymphocytes, lymphs
  - monocytes, monos
  - eosinophils, eos
  - basophils, basos
  - reticulocytes, retics
  - mean corpuscular volume, mean cell volume, mcv
  - mean corpuscular hemoglobin, mean cell hemoglobin, mch
  - mean corpuscular hemoglobin concentration, mchc
  - red cell distribution width, rdw
  - mean platelet volume, mpv
  - erythrocyte sedimentation rate, sed rate, esr
  # Coagulation
  - prothrombin time, protime, pt
  - international normalized ratio, international normalised ratio, inr
  - partial thromboplastin time, activated partial thromboplastin time, aptt, ptt
  # Chemistry
  - sodium, natrium, na
  - potassium, kalium, k
  - chloride, cl
  - bicarbonate, hydrogen carbonate, bicarb, hco3
  - carbon dioxide, co2
  - calcium, ca
  - magnesium, mag
  - phosphate, phosphorus, phos, po4
  - urea nitrogen, blood urea nitrogen, bun
  - creatinine, creat, cr
  - glomerular filtration rate, estimated glomerular filtration rate, egfr, gfr
  - glucose, blood sugar, glu
  - hemoglobin a1c, glycated hemoglobin, hba1c, a1c
  - lactate, lactic acid
  - urate, uric acid
  - ammonia, nh3
  - albumin, alb
  - bilirubin, bili
  - conjugated, direct
  - unconjugated, indirect
  - ionized, ionised
  - alanine aminotransferase, alanine transaminase, alt, alat, sgpt, gpt
  - aspartate aminotransferase, aspartate transaminase, ast, asat, sgot, got
  - alkaline phosphatase, alk phos, alp
  - gamma glutamyl transferase, gamma glutamyltransferase, gamma gt, ggt
  - lactate dehydrogenase, ldh, ld
  - creatine kinase, creatine phosphokinase, ck, cpk
  - natriuretic peptide b, b type natriuretic peptide, brain natriuretic peptide, bnp
  - c reactive protein, crp
  - procalcitonin, pct
  - cholesterol, chol
  - triglycerides, trig
  - high density lipoprotein, hdl
  - low density lipoprotein, ldl
  - total iron binding capacity, tibc
  - cobalamin, vitamin b12
  - folate, folic acid
  - thyrotropin, thyroid stimulating hormone, tsh
  - thyroxine, t4
  - triiodothyronine, t3
  - parathyroid hormone, pth
  - prostate specific antigen, psa
  - acetaminophen, paracetamol
  - ethanol, etoh
  # Blood gases
  - po2 arterial, arterial po2, pao2
  - pco2 arterial, arterial pco2, paco2
  - po2 venous, venous po2, pvo2
  - pco2 venous, venous pco2, pvco2
  - so2 arterial, arterial so2, sao2
  - so2, oxygen saturation, o2 saturation, o2 sat
  - fio2, fraction of inspired oxygen, inspired oxygen fraction
  # Vital signs
  - heart rate, pulse rate, hr
  - respiratory rate, resp rate, rr
  - systolic blood pressure, blood pressure systolic, sbp
  - diastolic blood pressure, blood pressure diastolic, dbp
  - mean arterial pressure, mean blood pressure, map
  - pulse oximetry, spo2
  - temperature, body temperature, temp
  - weight, body weight, wt
  - height, body height, ht
  - body mass index, bmi
  - glasgow coma scale, gcs
  # Specimens and kinds of result
  - cerebrospinal fluid, cerebral spinal fluid, csf
  - urine, urinary, ur
  - absolute, abs
  - percent, percentage

# Words that a site may leave out, since a test is taken to be of this kind unless it says otherwise.
implied: [serum, plasma, blood, whole, total, count, level, value, result, measurement, automated,
          calculated, mass, moles, volume, enzymatic, activity, concentration]

# Words that make another test of it. Two names with different words of one line never match.
contrasts:
  - urine, csf, pleural, ascites, peritoneal, synovial, stool, fluid, serum
  - arterial, venous, capillary
  - total, conjugated, unconjugated, ionized, free
  - absolute, percent
  - systolic, diastolic, mean
  - left, right

# A value in the first unit, times the factor, is in the second. `of` is a pattern for the name.
factors:
  - {of: creat, units: [mg/dL, µmol/L], factor: 88.4}
  - {of: gluc, units: [mmol/L, mg/dL], factor: 18}
  - {of: lactate|lactic, units: [mmol/L, mg/dL], factor: 9.01}
  - {of: \bbun\b|urea, units: [mmol/L, mg/dL], factor: 2.8}
  - {of: calcium, units: [mmol/L, mg/dL], factor: 4.008}
  - {of: magnesium, units: [mmol/L, mg/dL], factor: 2.431}
  - {of: phosphate|phosphorus, units: [mmol/L, mg/dL], factor: 3.097}
  - {of: 'cholesterol|\b[hl]dl\b', units: [mmol/L, mg/dL], factor: 38.67}
  - {of: triglycer, units: [mmol/L, mg/dL], factor: 88.57}
  - {of: 'sodium|potassium|chloride|bicarb|hco3|anion gap|lithium|\b(na|cl)\b', units: [mmol/L, mEq/L], factor: 1}
  - {of: bili, units: [mg/dL, µmol/L], factor: 17.1}
  - {of: urate|uric, units: [mg/dL, µmol/L], factor: 59.48}
  - {of: '\bp[av]?c?o2\b', units: [kPa, mmHg], factor: 7.5}
  - {of: weight, units: [kg, lb], factor: 2.2046}
  - {of: height|length, units: [in, cm], factor: 2.54}
  - {of: 'ha?emoglobin|\bhg?b\b|mchc|albumin|total protein|protein total', units: [g/dL, g/L], factor: 10}
  - {of: '\bcrp\b|c reactive', units: [mg/dL, mg/L], factor: 10}
  - {of: troponin, units: [ng/mL, ng/L], factor: 1000}
  - {of: fibrinogen, units: [g/L, mg/dL], factor: 100}
  - {of: dimer, units: [mg/L, ng/mL], factor: 1000}
  - {of: 'ha?ematocrit|\bhct\b|fio2', units: [fraction, '%'], factor: 100}
