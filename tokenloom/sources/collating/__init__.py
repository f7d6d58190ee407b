"""Collation: from raw tables to `meds.parquet` and the splits, with every row accounted for.

A config has a reference, the table with one row per subject, and entries, which each turn the rows
of a table into events. To follow a raw row, start at `jobs.collate_folder`, which runs these:

1. `validation` opens each table, and checks against its header the columns that `specs` lists.
2. `reference` loads the subjects, and `splits` gives each a split.
3. `io/tables/staging.py` parses each CSV file once. Its cells all stay text.
4. `joined_tables` reads the rows that entries join, and `hierarchies` finds their ancestors.
5. `converting` takes a piece of a table through the next three steps, on any thread or worker.
6. `transforms` applies an entry's `joins`, filters and new columns to a batch.
7. `entries` gives each row a subject, a code, a time and values, using `formats` and `texts`.
8. `events_output` encodes the events, after aggregating and removing duplicates where asked.
9. `descriptions` describes the codes that occurred, and their ancestors.

Text travels as a `Dictionary`, so most work is done once for each distinct value.
`findings` counts what each step drops or finds odd, and words the warnings. `time_ranges` finds
the times that cannot be true.
"""
