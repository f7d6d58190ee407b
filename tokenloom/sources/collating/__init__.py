"""Collation: from raw tables to `meds.parquet` and the splits, with every row accounted for.

To follow a raw row to its event, start at `jobs`, which runs these in turn:

1. `validation` finds each table, and checks the config's columns against its header.
2. `reference` loads the subjects, and `splits` gives each a split.
3. `transforms` applies an entry's filters and new columns to a batch of its table.
4. `entries` gives each row a subject, a code, a time and values, using `formats` and `texts`.
5. `events_output` aggregates and removes duplicates, in `buckets`, and writes the events.

`findings` counts what each step drops or finds odd, and words the warnings.
"""
