"""Reading a user's table, whether Parquet, CSV or a workbook, as a stream of Polars frames.

`finding` turns a table's name into files. `reading` opens them as one `Table`, with `csv_files` or
`parquet_files` for each. `values` and `times` then convert a column to text, numbers or times.
"""
