"""What tokenizing one dataset produced."""

from dataclasses import dataclass

from tokenloom.support.notices import Notice

NO_SPLIT = "(no split)"


@dataclass(frozen=True)
class SplitSummary:
    timelines: int
    tokens: int
    unknown_tokens: int


@dataclass(frozen=True)
class Summary:
    events: int
    words: int
    splits: dict[str, SplitSummary]
    notices: list[Notice]

    @property
    def timelines(self) -> int:
        return sum(split.timelines for split in self.splits.values())

    @property
    def tokens(self) -> int:
        return sum(split.tokens for split in self.splits.values())

    @property
    def unknown_tokens(self) -> int:
        return sum(split.unknown_tokens for split in self.splits.values())

    def describe_splits(self) -> str:
        width = max(len(name) for name in ["split", *self.splits])
        lines = [f"{'split':<{width}}  {'timelines':>10}  {'tokens':>13}  mean length  unknown"]
        lines += [
            f"{name:<{width}}  {split.timelines:>10,}  {split.tokens:>13,}  "
            f"{split.tokens / split.timelines:>11,.1f}  {split.unknown_tokens / split.tokens:>7.2%}"
            for name, split in self.splits.items()
        ]
        return "\n".join(lines)
