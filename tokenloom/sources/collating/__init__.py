"""Collation: from raw tables to `meds.parquet` and the splits, with every row accounted for.

A config has a reference, the table with one row per subject, and entries, which each turn the rows
of a table into events. To follow a raw row, start at `jobs.collate_folder`, which runs these:

1. `validation` opens each table, and checks the config's columns against its header.
2. `reference` loads the subjects, and `splits` gives each a split.
3. `Table.batches`, in `io/tables`, reads each table. A CSV file's cells all arrive as text.
4. `transforms` applies an entry's filters and new columns to a batch.
5. `entries` gives each row a subject, a code, a time and values, using `formats` and `texts`.
6. `events_output` aggregates and removes duplicates where asked, and writes the events.

`findings` counts what each step drops or finds odd, and words the warnings.
"""
