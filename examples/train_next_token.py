"""Train a small next-token model on an export, and compare it with a unigram baseline.

Needs PyTorch. Example: python examples/train_next_token.py my-demo/out/exports/lakeside@lakeside
"""

import argparse
import sys
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from tokenloom import TimelineDataset, TokenloomError

WIDTH = 96
BATCH_SIZE = 16


class NextToken(nn.Module):
    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, WIDTH)
        self.remember = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.predict = nn.Linear(WIDTH, vocab_size)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The loss of each token after a window's first, padding apart."""
        tokens, real = batch["tokens"], batch["mask"][:, 1:]
        states, _ = self.remember(self.embed(tokens[:, :-1]))
        logits = self.predict(states[real])
        return nn.functional.cross_entropy(logits, tokens[:, 1:][real], reduction="none")


def train(data: TimelineDataset, steps: int) -> NextToken:
    model = NextToken(data.vocab_size)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    epochs = repeat(DataLoader(data, BATCH_SIZE, shuffle=True))
    for step, batch in enumerate(islice(chain.from_iterable(epochs), steps), 1):
        loss = model(batch).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: training loss {loss.item():.3f}", file=sys.stderr)
    return model


def unigram_losses(data: TimelineDataset) -> torch.Tensor:
    """Each token's loss by its training frequency. One is added, so that none is impossible."""
    counts = np.ones(data.vocab_size)
    np.add.at(counts, data.tokens, 1)
    return torch.from_numpy(-np.log(counts / counts.sum()))


@torch.no_grad()
def report(model: NextToken, baseline: torch.Tensor, data: TimelineDataset) -> None:
    count, learned, unigram = 0, 0.0, 0.0
    for batch in DataLoader(data, BATCH_SIZE):
        targets = batch["tokens"][:, 1:][batch["mask"][:, 1:]]
        count += len(targets)
        learned += model(batch).sum().item()
        unigram += baseline[targets].sum().item()
    print(f"Held-out loss, in nats per token, over {count:,} tokens")
    print(f"model    {learned / count:.3f}")
    print(f"unigram  {unigram / count:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="a folder that `tokenloom export` wrote")
    parser.add_argument("--steps", type=int, default=600, help="batches to train on")
    parser.add_argument("--window", type=int, default=128, help="tokens in a window")
    parser.add_argument("--held-out", default="held_out", help="the split to score")
    args = parser.parse_args()
    torch.manual_seed(0)
    try:
        # Windows overlap by one token, so that every token but a timeline's first is a target once.
        training, held_out = (
            TimelineDataset(args.export, split, window=args.window, stride=args.window - 1)
            for split in ("train", args.held_out)
        )
    except TokenloomError as error:
        sys.exit(str(error))
    report(train(training, args.steps), unigram_losses(training), held_out)


if __name__ == "__main__":
    main()
