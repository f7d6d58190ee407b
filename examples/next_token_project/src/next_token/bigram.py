"""A small model in NumPy that predicts each token from the one before it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenloom import TimelineDataset

WIDTH = 32
BATCH_SIZE = 256
LEARNING_RATE = 3.0

Tokens = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass
class Bigram:
    embeddings: Floats
    weights: Floats
    counts: Tokens  # of each token in training, for the baseline
    tokenizer_fingerprint: str

    def probabilities(self, previous: Tokens) -> Floats:
        logits = self.embeddings[previous] @ self.weights
        odds: Floats = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def loss(self, data: TimelineDataset) -> float:
        """The mean loss, in nats, of every token but a timeline's first."""
        pairs, repeats = np.unique(token_pairs(data), axis=0, return_counts=True)
        chances = [
            self.probabilities(batch[:, 0])[np.arange(len(batch)), batch[:, 1]]
            for batch in np.array_split(pairs, len(pairs) // BATCH_SIZE + 1)
        ]
        return float(-np.average(np.log(np.concatenate(chances)), weights=repeats))

    def unigram_loss(self, data: TimelineDataset) -> float:
        """The same loss, for a baseline that guesses by frequency alone."""
        return float(-np.log(self.counts / self.counts.sum())[token_pairs(data)[:, 1]].mean())


def train(data: TimelineDataset, steps: int) -> Bigram:
    """Fit a model by gradient descent on the cross-entropy."""
    random, pairs = np.random.default_rng(0), token_pairs(data)
    embeddings = random.normal(0, WIDTH**-0.5, (data.vocab_size, WIDTH))
    counts = np.bincount(data.tokens, minlength=data.vocab_size) + 1  # none is impossible
    model = Bigram(embeddings, np.zeros((WIDTH, data.vocab_size)), counts, data.fingerprint)
    for _ in range(steps):
        previous, following = random.choice(pairs, BATCH_SIZE).T
        errors = model.probabilities(previous)
        errors[np.arange(BATCH_SIZE), following] -= 1
        errors *= LEARNING_RATE / BATCH_SIZE
        inputs = model.embeddings[previous]
        np.subtract.at(model.embeddings, previous, errors @ model.weights.T)
        model.weights -= inputs.T @ errors
    return model


def token_pairs(data: TimelineDataset) -> Tokens:
    """A row for each token and the next, within a timeline."""
    timelines = (data[index]["tokens"] for index in range(len(data)))
    return np.concatenate([np.column_stack([tokens[:-1], tokens[1:]]) for tokens in timelines])
