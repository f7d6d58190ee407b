"""The words and codes that have a meaning of their own."""

UNKNOWN = "UNK"
BEGIN = "BOS"
END = "EOS"
# As in `io.time_checks`, which would load NumPy and Arrow before a config could be checked.
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
CLOCK_PREFIX = "CLCK"
SPACER_PREFIX = "TIME"
AGE_PREFIX = "AGE"
PREFIX_END = "//"
# By completed years. The last stands for all later ones, as HIPAA's safe harbour groups them.
AGE_WORDS = tuple(f"{AGE_PREFIX}{PREFIX_END}{years}" for years in (*range(90), "90+"))
# A regular expression for the words that give a timeline its shape, and stay however rare they are.
STRUCTURAL_WORDS = rf"^(({BEGIN}|{END})$|({CLOCK_PREFIX}|{SPACER_PREFIX}){PREFIX_END})"
# In a shared tokenizer, a word that was left out keeps its token under this prefix.
WITHHELD_PREFIX = "WITHHELD//"
NOTE_START, NOTE_END, NOTE_PIECE_PREFIX = "NOTE//START", "NOTE//END", "NOTE//:"


def is_withheld(word: str) -> bool:
    return word.startswith(WITHHELD_PREFIX)


def clock_word(hour: int) -> str:
    return f"{CLOCK_PREFIX}{PREFIX_END}{hour:02d}"


def spacer_word(label: str) -> str:
    return f"{SPACER_PREFIX}{PREFIX_END}{label}"
