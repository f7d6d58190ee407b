"""The names of a transfer report's files."""

JSON_FILE = "transfer_report.json"
HTML_FILE = "transfer_report.html"
CODES_FILE = "transfer_codes.parquet"
DRAFT_FILE = "code_map_draft.csv"
