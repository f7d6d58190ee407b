"""The words and codes that have a meaning of their own."""

UNKNOWN = "UNK"
BEGIN = "BOS"
END = "EOS"
BIRTH = "MEDS_BIRTH"
DEATH = "MEDS_DEATH"
CLOCK_PREFIX = "CLCK"
SPACER_PREFIX = "TIME"
PREFIX_END = "//"
# In a shared tokenizer, a word that was left out keeps its token under this prefix.
WITHHELD_PREFIX = "WITHHELD//"


def is_withheld(word: str) -> bool:
    return word.startswith(WITHHELD_PREFIX)


NOTE_START, NOTE_END, NOTE_PIECE_PREFIX = "NOTE//START", "NOTE//END", "NOTE//:"
