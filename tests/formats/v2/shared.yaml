format_version: 1
created_dttm: '2026-12-31T01:50:56+00:00'
is_training: false
cfg:
  n_bins: 2
  fused: true
  ordering:
  - BOS
  - TIME
  - CLCK
  - AGE
  - SEX
  - RACE
  - ETHN
  - ADMN
  - XFR-OUT
  - XFR-IN
  - MED-CTS
  - MED-INT
  - LAB-ORD
  - LAB-RES
  - CODE
  - VTL
  - ASMT
  - RESP
  - POSN
  - CRRT
  - SOFA
  - DSCG
  - LABEL
  - EOS
  insert_clocks: false
  clocks:
  - '00'
  - '04'
  - 08
  - '12'
  - '16'
  - '20'
  insert_spacers: false
  spacers:
    5m-15m: 5
    15m-1h: 15
    1h-2h: 60
    2h-6h: 120
    6h-12h: 360
    12h-1d: 720
    1d-3d: 1440
    3d-1w: 4320
    1w-2w: 10080
    2w-1mt: 20160
    1mt-3mt: 43200
    3mt-6mt: 131490
    6mt+: 262980
  min_training_ct: 0
  include_numeric_values: false
  include_hours_to_end_time: false
  shuffle_rows: false
bins:
  "LAB-RES//creatinine": [-.inf]
bin_counts:
  "LAB-RES//creatinine": [null, null]
decoding:
  bin_medians: "- 1.4"
  text_lengths: "- - - - - - -"
subjects:
  words: "- 2 - - 2 - 2"
  codes: "2"
  bins: "- 2"
counts:
  "UNK": null
  "BOS": 2
  "WITHHELD//2": null
  "WITHHELD//3": null
  "EOS": 2
  "WITHHELD//5": null
  "LAB-RES//creatinine_Q1": 2
lookup:
  "UNK": 0
  "BOS": 1
  "WITHHELD//2": 2
  "WITHHELD//3": 3
  "EOS": 4
  "WITHHELD//5": 5
  "LAB-RES//creatinine_Q1": 6
