# An ACES task: at each discharge alive, will the patient be admitted again within 30 days?
# A predicates file, such as mimic_iv.yaml, gives the codes that ??? leaves open.
# A record that ends within the 30 days, with no admission, gives a negative label that is censored.
predicates:
  hospital_admission: ???
  hospital_discharge: ???
  death: ???

trigger: hospital_discharge

windows:
  history:  # what a model sees: the whole record so far, with the patient still alive
    start: null
    end: trigger
    start_inclusive: true
    end_inclusive: true
    has:
      death: (None, 0)
    index_timestamp: end
  next_month:
    start: trigger
    end: start + 30d
    start_inclusive: false
    end_inclusive: true
    label: hospital_admission
