"""The words and codes that have a meaning of their own."""

UNKNOWN = "UNK"
BEGIN = "BOS"
END = "EOS"
BIRTH = "MEDS_BIRTH"
CLOCK_PREFIX = "CLCK"
SPACER_PREFIX = "TIME"
PREFIX_END = "//"
