"""Where paragraphs, sentences and words begin and end."""

from tokenloom.text.segmenting.sentences import find_sentences
from tokenloom.text.segmenting.words import Words, split_words

__all__ = ["Words", "find_sentences", "split_words"]
