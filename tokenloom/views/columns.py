"""The columns of each SQL view: a name, a SQL type and a meaning."""

from typing import NamedTuple


class Column(NamedTuple):
    name: str
    kind: str  # its SQL type
    meaning: str


def _columns(*columns: tuple[str, str, str]) -> list[Column]:
    return [Column(*each) for each in columns]


_DATASET = ("dataset", "VARCHAR", "The dataset's name in the project file.")
_TOKENIZER = ("tokenizer", "VARCHAR", "The tokenizer's name in the project file.")
_SUBJECT = ("subject_id", "VARCHAR", "The subject's id as text, unique within its dataset.")
_CODE = ("code", "VARCHAR", "What was recorded, after the dataset's code map if it has one.")
_TIME = ("time", "TIMESTAMP", "When, on the dataset's own wall clock.")
_TIME_UTC = ("time_utc", "TIMESTAMP", "When, in UTC. NULL in a dataset without a time zone.")
_TOKEN = ("token", "UINTEGER", "The number that a model sees for the word. 0 is UNK.")
_WORD = ("word", "VARCHAR", "What the token stands for, such as a code and its bin.")
_CORPUS = ("corpus", "VARCHAR", "The corpus's name in the project file.")
_DOCUMENT = ("document_id", "VARCHAR", "The document's id as text, unique within its corpus.")
_RAW_START = ("raw_start", "INTEGER", "Where it starts in the raw text, in code points from 0.")
_RAW_END = ("raw_end", "INTEGER", "The first code point after it.")

EVENTS = _columns(
    _DATASET,
    _SUBJECT,
    _TIME,
    _CODE,
    ("numeric_value", "FLOAT", "The event's number, if it has one."),
    ("text_value", "VARCHAR", "The event's text, if it has one."),
    _TIME_UTC,
)

SUBJECT_SPLITS = _columns(
    _DATASET,
    _SUBJECT,
    ("split", "VARCHAR", "Tokenizers learn only from the subjects in train."),
)

CODES = _columns(
    _DATASET,
    _CODE,
    ("description", "VARCHAR", "The code in words."),
    ("parent_codes", "VARCHAR[]", "The broader codes that it belongs to."),
)

BINS = _columns(
    _TOKENIZER,
    _CODE,
    ("bin", "INTEGER", "From 0 for the lowest values. Bin 3 is Q3 in a word."),
    ("lower", "FLOAT", "The least value in the bin; -inf for the first."),
    ("upper", "FLOAT", "The least value above the bin; inf for the last."),
    ("count", "BIGINT", "Training values in the bin. NULL if unknown or withheld."),
)

LOOKUP = _columns(
    _TOKENIZER,
    _WORD,
    _TOKEN,
    ("count", "BIGINT", "Uses in the training split. NULL if unknown or withheld."),
)

TOKENS_TIMES = _columns(
    _DATASET,
    _TOKENIZER,
    _SUBJECT,
    ("tokens", "UINTEGER[]", "The tokens in order. Position p is tokens[p + 1]."),
    ("times", "TIMESTAMP[]", "Each token's time, on the dataset's own wall clock."),
    ("times_utc", "TIMESTAMP[]", "The same in UTC. NULL without a time zone."),
)

TOKENS = _columns(
    _DATASET,
    _TOKENIZER,
    _SUBJECT,
    ("position", "BIGINT", "The token's place in its timeline, from 0."),
    _TIME,
    _TOKEN,
    _WORD,
    _TIME_UTC,
)

TRANSFER = _columns(
    _DATASET,
    _TOKENIZER,
    _CODE,
    ("events", "BIGINT", "The dataset's events with this code."),
    ("unknown_rate", "DOUBLE", "How much of the code is unknown to the tokenizer, from 0 to 1."),
    ("flag", "VARCHAR", "The kind of finding, or NULL if there is none."),
    ("reason", "VARCHAR", "The finding in words."),
)

DOCUMENTS = _columns(
    _CORPUS,
    _DOCUMENT,
    ("text", "VARCHAR", "The raw text, as the source gives it."),
    ("split", "VARCHAR", "From the corpus's dataset or split_column, else NULL."),
    ("cleaned_text", "VARCHAR", "The text after cleaning, which tokens are cut from."),
    ("subject_id", "VARCHAR", "Whom it is about. NULL without a subject_column."),
    ("time", "TIMESTAMP", "When, on its dataset's clock. NULL without a time_column."),
    _TIME_UTC,
)

COPIES = _columns(
    _CORPUS,
    _DOCUMENT,
    ("split", "VARCHAR", "The copy's split, which is not train. It may be NULL."),
    ("training_document_id", "VARCHAR", "The training document that holds most of it."),
    ("overlap", "DOUBLE", "The share of its phrases found there, templates aside."),
    ("is_exact", "BOOLEAN", "Whether the words are the same, case and punctuation aside."),
)

TEXT_TOKENS = _columns(
    _CORPUS,
    _DOCUMENT,
    ("level", "VARCHAR", "word or subword. Both levels cover the same text."),
    ("position", "BIGINT", "The token's place in its document and level, from 0."),
    ("token", "UINTEGER", "The number that a model sees for the piece."),
    ("piece", "VARCHAR", "The vocabulary's string for the token."),
    _RAW_START,
    _RAW_END,
)

ALIGNMENTS = _columns(
    _CORPUS,
    _DOCUMENT,
    ("source_level", "VARCHAR", "The finer level: subword, word or sentence."),
    ("source_position", "BIGINT", "The finer unit's place in its document, from 0."),
    ("target_level", "VARCHAR", "The coarser level: word, sentence or paragraph."),
    ("target_position", "BIGINT", "The place of the unit that holds it, from 0."),
)

NOTE_TOKENS = _columns(
    _DATASET,
    _TOKENIZER,
    _SUBJECT,
    ("position", "BIGINT", "The token's place in its timeline, as in tokens."),
    _CORPUS,
    _DOCUMENT,
    ("subword_position", "BIGINT", "Its place in its document, as in text_tokens."),
    _RAW_START,
    _RAW_END,
)

# Labels of the first release have none of these, and those of `winnow` only some.
OPTIONAL_IN_LABELS = _columns(
    ("past_tokens", "BIGINT", "A model may see the tokens whose position is below this."),
    ("follow_up_seconds", "DOUBLE", "From the cut to the outcome, or else to follow-up's end."),
    ("integer_value", "BIGINT", "The label, if it is a whole number."),
    ("float_value", "FLOAT", "The label, if it is any number."),
    ("categorical_value", "VARCHAR", "The label, if it is a class."),
)
LABELS = _columns(
    ("task", "VARCHAR", "The task's name in the project file."),
    _DATASET,
    _TOKENIZER,
    _SUBJECT,
    ("split", "VARCHAR", "The subject's split."),
    ("outcome", "VARCHAR", "The task's name, or a word that its outcome_tokens match."),
    ("prediction_time", "TIMESTAMP", "The cut, on the dataset's own wall clock."),
    ("value", "BOOLEAN", "The label, if it is true or false."),
    ("censored", "BOOLEAN", "Whether follow-up ends before the horizon does, without the outcome."),
    ("seconds_to_outcome", "DOUBLE", "From the cut to the outcome. NULL where value is false."),
    ("prediction_time_utc", "TIMESTAMP", "The cut in UTC. NULL without a time zone."),
    ("in_past", "BOOLEAN", "Whether the subject already had the outcome at the cut."),
    *OPTIONAL_IN_LABELS,
)
