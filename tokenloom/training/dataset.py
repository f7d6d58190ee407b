"""Reading an export for training, as whole timelines or fixed windows."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.training.export_format import NO_TIME, SUBJECTS_FILE, map_tensors, read_index

Item = dict[str, Any]


class TimelineDataset:
    """One split of an export, read through a memory map, as a dataset for PyTorch's `DataLoader`.

    Args:
        folder: A folder that `tokenloom export` wrote.
        split: The split to read. None gives the subjects that have no split.
        window: The tokens in each item, padded on the right. By default an item is a timeline.
        stride: The tokens from one window's start to the next. At most `window`, the default.
        pad_token: The token that pads windows and batches. `mask` is false there.

    Example:
        data = TimelineDataset("export", window=512)
        loader = DataLoader(data, batch_size=32, collate_fn=data.collate)
    """

    def __init__(
        self,
        folder: Path | str,
        split: str | None = "train",
        *,
        window: int | None = None,
        stride: int | None = None,
        pad_token: int = 0,
    ) -> None:
        _check_windows(window, stride)
        self._folder = Path(folder).expanduser().resolve()
        self._index = read_index(self._folder)
        entries = {entry.split: entry for entry in self._index.splits}
        if split not in entries:
            raise TokenloomError(
                f"{self._folder} has no timelines of the split {split!r}. "
                f"{suggest(str(split), [name for name in entries if name])}"
            )
        self._entry = entries[split]
        self._window, self._stride, self._pad_token = window, stride or window or 0, pad_token
        self._opened_mtime = self._mtime()
        lengths = np.diff(self._tensors["offsets"])
        items = np.ones_like(lengths)
        if window:
            items += -(-np.maximum(lengths - window, 0) // self._stride)
        self._first_items = np.append(0, items).cumsum()

    @property
    def vocab_size(self) -> int:
        return self._index.vocab_size

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the tokenizer that made the tokens."""
        return self._index.tokenizer_fingerprint

    @property
    def tokens(self) -> NDArray[np.int32]:
        """All of the split's tokens, end to end and read-only."""
        return self._tensors["tokens"]

    @cached_property
    def subject_ids(self) -> list[str] | list[int]:
        """The ids of the split's subjects. An item's `subject` is an index into this list."""
        import pyarrow.compute as pc

        from tokenloom.events.stored import require_made_by
        from tokenloom.io.parquet_input import read_whole

        path, split = self._folder / SUBJECTS_FILE, self._entry.split
        table = read_whole(path)
        self._require_unchanged()
        require_made_by(path, self.fingerprint)
        own = table.filter(pc.field("split") == split if split else pc.field("split").is_null())
        if not np.array_equal(own["length"].to_numpy(), np.diff(self._tensors["offsets"])):
            raise TokenloomError(
                f"{path} does not list the timelines of {self._entry.file}. "
                "Copy the whole folder again, or export again."
            )
        return list(own["subject_id"].to_pylist())

    def __len__(self) -> int:
        return int(self._first_items[-1])

    def __getitem__(self, index: int) -> Item:
        """Read an item: `tokens`, `times`, `mask`, `subject`, and its `start` in the timeline."""
        index = range(len(self))[index]
        subject = int(self._first_items.searchsorted(index, "right")) - 1
        start = int(index - self._first_items[subject]) * self._stride
        first, end = self._tensors["offsets"][subject : subject + 2].tolist()
        span = slice(first + start, min(first + start + self._window, end) if self._window else end)
        item = {
            "tokens": self._tensors["tokens"][span].astype(np.int64),
            "times": self._tensors["times"][span].copy(),
            "mask": np.ones(span.stop - span.start, bool),
            "subject": subject,
            "start": start,
        }
        return self._padded(item, self._window) if self._window else item

    def collate(
        self, items: Sequence[Item], convert: Callable[[NDArray[Any]], Any] = np.asarray
    ) -> Item:
        """Stack items into a batch, padded to the longest.

        Args:
            items: Items of this dataset.
            convert: Applied to each array of the batch. `torch.from_numpy` gives tensors.
        """
        longest = max(len(item["tokens"]) for item in items)
        padded = [self._padded(item, longest) for item in items]
        return {name: convert(np.stack([item[name] for item in padded])) for name in padded[0]}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the tensors out of a pickle, so that each loader process maps the file itself."""
        return {name: value for name, value in vars(self).items() if name != "_tensors"}

    @cached_property
    def _tensors(self) -> Mapping[str, NDArray[Any]]:
        tensors = map_tensors(self._folder, self._entry, self._index)
        self._require_unchanged()
        return tensors

    def _padded(self, item: Item, length: int) -> Item:
        if not (missing := length - len(item["tokens"])):
            return item
        fills = {"tokens": self._pad_token, "times": NO_TIME, "mask": False}
        return item | {
            name: np.append(item[name], np.full(missing, fill, item[name].dtype))
            for name, fill in fills.items()
        }

    def _mtime(self) -> int | None:
        path = self._folder / self._entry.file
        return path.stat().st_mtime_ns if path.exists() else None

    def _require_unchanged(self) -> None:
        if self._mtime() != self._opened_mtime:
            raise TokenloomError(
                f"{self._folder} was exported again after this dataset was opened. Open it again, "
                "or train on a copy of the folder."
            )


def _check_windows(window: int | None, stride: int | None) -> None:
    for name, value in (("window", window), ("stride", stride)):
        if value is not None and not (isinstance(value, Integral) and int(value) > 0):
            raise TokenloomError(f"{name} is {value!r}. Give a whole number of tokens, 1 or more.")
    if stride is not None and stride > (window or 0):
        raise TokenloomError(
            f"stride is {stride} and window is {window}, which would leave tokens out. "
            "Give a window at least as long as the stride."
        )
