"""The columns that mean the same in every view that has them."""

from tokenloom.views.catalog import Column

DATASET = Column("dataset", "VARCHAR", "The dataset's name in the project file.")
TOKENIZER = Column("tokenizer", "VARCHAR", "The tokenizer's name in the project file.")
SUBJECT = Column("subject_id", "VARCHAR", "The subject's id as text, unique within its dataset.")
CODE = Column("code", "VARCHAR", "What was recorded, after the dataset's code map if it has one.")
TIME = Column("time", "TIMESTAMP", "When, on the dataset's own wall clock.")
TIME_UTC = Column("time_utc", "TIMESTAMP", "When, in UTC. NULL in a dataset without a time zone.")
TOKEN = Column("token", "UINTEGER", "The number that a model sees for the word. 0 is UNK.")
WORD = Column("word", "VARCHAR", "What the token stands for, such as a code and its bin.")
CORPUS = Column("corpus", "VARCHAR", "The corpus's name in the project file.")
DOCUMENT = Column("document_id", "VARCHAR", "The document's id as text, unique within its corpus.")
