# yaml-language-server: $schema=.tokenloom/schema.json
# A Tokenloom project. Paths are relative to this file.
# `tokenloom run` builds what is out of date, and `tokenloom ui` shows it.

output: out

# Names use letters, digits, _ and -. A dataset has one source: tables, meds or collated.
datasets:
  my_hospital:
    tables: data/raw  # a folder of Parquet or CSV tables
    # A preset (clif, eicu, mimic_iv, omop), the path of a YAML file, or the settings themselves.
    collation: clif
    # Renames codes and converts values. A transfer report drafts one for you to review.
    # code_map: my_codes.csv
  # standard:
  #   meds: data/meds  # a MEDS folder, with data/ and metadata/
  # ready:
  #   collated: data/collated  # a folder with meds.parquet and subject_splits.parquet

# Without this section, each dataset gets a tokenizer of its own name, with default settings.
# tokenizers:
#   my_tokenizer:
#     train_on: [my_hospital]  # learned from the train subjects of one or more datasets
#     apply_to: []  # further datasets to tokenize with it
#     pinned: false  # true learns it once, so that new data gets the same ids and breaks
#     config:  # or the path of a YAML file with these settings
#       n_bins: 10
#       insert_spacers: true
#   borrowed:
#     frozen: theirs/tokenizer.yaml  # saved elsewhere, by Tokenloom or cocoa
#     apply_to: [my_hospital]
#     transfer:  # what the transfer report of each dataset is checked against
#       max_unknown_rate: 0.02
#       max_flagged: 0
#       fail: false  # true makes a failed check fail the run
#   wider:
#     extends: borrowed  # keeps its settings, breaks and ids, and adds new codes and words
#     train_on: [my_hospital]
#   with_notes:
#     train_on: [my_hospital]
#     notes: {corpora: [my_notes], max_tokens: 256}  # their subwords join the timelines

# Text to clean and split into words and subwords. A project may have datasets, corpora or both.
# corpora:
#   my_notes:
#     source: data/notes.jsonl  # a file, folder or glob of text, JSON Lines, CSV or Parquet
#     text_column: text
#     id_column: id
#     dataset: my_hospital  # the vocabulary is learned from its train subjects' documents only
#     subject_column: hospitalization_id
#     time_column: written_at  # add time_format if the day or the month could come first
#     config:  # or the path of a YAML file with these settings
#       minimum_token_frequency: 2
#       cleaning_profile: clinical  # keeps numbers, signs and case, and knows headers and lists
#       subword: {source: core_bpe_en}  # built in; or a tokenizer's file, folder or hub name
#   my_letters:
#     source: data/letters
#     train_tokenizer: {model: bpe, vocab_size: 8000}  # its own, in place of subword.source
#     config: {cleaning_profile: clinical}  # the default would turn 0.5 into 05

# Outcomes to predict. An ACES task or MEDS labels may label a subject many times, and a config once.
# tasks:
#   icu_death: {aces: tasks/icu_mortality.yaml, predicates: tasks/mimic_iv.yaml}
#   outside: {labels: data/labels}  # a MEDS label file, or a folder of them
#   first_day:
#     timelines: [my_hospital@my_tokenizer]  # dataset@tokenizer; all of them if left out
#     config:  # or the path of a YAML file with these settings
#       outcome_tokens: [DSCG//expired]  # words, or patterns with * and ?
#       threshold: {duration_s: 86400}  # the cut: a day after the first event
#       horizon_after_threshold_s: 604800  # outcomes count for a week from the cut

# While `tokenloom ui` is running, build what is out of date at these times.
# schedule: {cron: "0 2 * * *", timezone: UTC}

# compute:
#   threads: 4  # one per core if left out
#   memory: 4GB  # half of what is available if left out
#   cluster: local  # or a Dask scheduler's address; needs the extra "cluster"
