"""Reading an export for training, as whole timelines, fixed windows or the pasts of labels.

`windows.py` or `labelled_pasts.py` chooses the spans of each item. This module reads them, and
assembles the item.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.training.export_format import NO_TIME, SUBJECTS_FILE, map_tensors, read_index
from tokenloom.training.static_tokens import StaticTokens
from tokenloom.training.windows import Layout, Span, WholeTimelines, Windows

if TYPE_CHECKING:
    import polars as pl

    from tokenloom.training.labelled_pasts import LabelledPasts

Item = dict[str, Any]
Format = Literal["tokenloom", "transformers"]

_NO_LOSS = -100  # the label that PyTorch's losses ignore
_LEAST_STATIC_STRIDE = 4  # BOS and an age, in half of it
# What pads each array of an item, apart from the tokens and positions.
_FILLS = {"times": NO_TIME, "numeric_values": np.nan, "mask": False, "loss_mask": False}


class TimelineDataset:
    """One split of an export, read through a memory map, for a `DataLoader` or a `Trainer`.

    In the export of a bundle, each document stands in place of a subject and its timeline.

    Args:
        folder: A folder that `tokenloom export` wrote.
        split: The split to read. None gives the subjects that have no split.
        window: The tokens in each item, padded on the right. By default an item is a timeline.
        stride: The tokens from one window's start to the next. At most `window`, the default.
            For `transformers` the default is one less, so that every token is predicted once.
        pad_token: The token that pads windows and batches. `mask` is false there.
        pack: Whether several subjects may share a window, in place of padding.
        repeat_static: Whether a timeline's later windows start with `BOS`, the subject's static
            tokens and its current age.
        format: With "transformers", an item holds the arguments of a causal language model, or
            with `labels` those of a sequence classifier.
        labels: A `labels.parquet` that was made from the same timelines, or its folder. An item
            is then the last `window` tokens of a label's past, with `label` and `prediction_time`.
        outcome: The outcome to take from `labels`, if it has several, as those of `winnow` can.

    Example:
        data = TimelineDataset("export", window=512)
        loader = DataLoader(data, batch_size=32, collate_fn=data.collate)

        data = TimelineDataset("export", window=512, pack=True, format="transformers")
        Trainer(model, train_dataset=data).train()

        data = TimelineDataset("export", window=512, labels="icu_death/labels.parquet")
    """

    def __init__(
        self,
        folder: Path | str,
        split: str | None = "train",
        *,
        window: int | None = None,
        stride: int | None = None,
        pad_token: int = 0,
        pack: bool = False,
        repeat_static: bool = False,
        format: Format = "tokenloom",
        labels: Path | str | None = None,
        outcome: str | None = None,
    ) -> None:
        _check_label_options(labels, outcome, stride, pack)
        stride = stride if labels is None else window
        stride = _checked_stride(window, stride, pack, repeat_static, format)
        self._folder = Path(folder).expanduser().resolve()
        self._index = read_index(self._folder)
        entries = {entry.split: entry for entry in self._index.splits}
        if split not in entries:
            raise TokenloomError(
                f"{self._folder} has no {self._index.noun}s of the split {split!r}. "
                f"{suggest(str(split), [name for name in entries if name])}"
            )
        if self._index.holds_documents and (repeat_static or labels is not None):
            option = "repeat_static" if repeat_static else "labels"
            raise TokenloomError(
                f"{self._folder} holds documents, and {option} is for timelines. Leave it out."
            )
        self._entry = entries[split]
        self._window, self._pad_token, self._pack, self._format = window, pad_token, pack, format
        self._opened_mtime = self._mtime()
        lengths = np.diff(self._tensors["offsets"])
        self._static: StaticTokens | None = None
        self._layout: Layout = WholeTimelines(lengths)
        self._pasts: LabelledPasts | None = None
        if repeat_static:
            self._static = StaticTokens(self._tensors, self._index, stride // 2)
        if labels is not None:
            from tokenloom.training import labelled_pasts

            path = Path(labels).expanduser()
            self._pasts = labelled_pasts.LabelledPasts(
                path, outcome, self._folder, split, self._tensors
            )
            self._require_unchanged()
            if format == "transformers":
                # A classifier finds the last token by the padding's id, and 0 is a real token.
                self._pad_token = pad_token or self.vocab_size
        elif window:
            reserved = self._static.reserved if self._static else np.zeros_like(lengths)
            self._layout = Windows(lengths, window, stride, reserved, pack)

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

    @property
    def labels(self) -> "pl.DataFrame | None":
        """The rows of `labels.parquet` behind the items, in their order. None without labels."""
        import polars as pl

        return None if self._pasts is None else pl.DataFrame(self._pasts.rows)

    @property
    def classes(self) -> list[str] | None:
        """The sorted values of categorical labels. An item's `label` is an index into this list."""
        return None if self._pasts is None else self._pasts.classes

    def __len__(self) -> int:
        return len(self._layout if self._pasts is None else self._pasts)

    def __getitem__(self, index: int) -> Item:
        """Read an item. docs/reference/export.md lists its keys."""
        index = range(len(self))[index]
        if self._pasts is None:
            item = self._assemble(self._layout.spans(index))
        else:
            item = self._labelled(self._pasts, index)
        if self._window:
            item = self._padded(item, self._window)
        return self._for_transformers(item) if self._format == "transformers" else item

    def collate(
        self, items: Sequence[Item], convert: Callable[[NDArray[Any]], Any] = np.asarray
    ) -> Item:
        """Stack items into a batch, padded to the longest.

        Args:
            items: Items of this dataset.
            convert: Applied to each array of the batch. `torch.from_numpy` gives tensors.
        """
        if self._format == "tokenloom":
            longest = max(len(item["tokens"]) for item in items)
            items = [self._padded(item, longest) for item in items]
        batch = {name: convert(np.stack([item[name] for item in items])) for name in items[0]}
        if self._pack and self._format == "transformers":
            batch["use_cache"] = False  # with a cache, models ignore the boundaries
        return batch

    def __getstate__(self) -> dict[str, Any]:
        """Leave the tensors out of a pickle, so that each loader process maps the file itself."""
        return {name: value for name, value in vars(self).items() if name != "_tensors"}

    @cached_property
    def _tensors(self) -> Mapping[str, NDArray[Any]]:
        tensors = map_tensors(self._folder, self._entry, self._index)
        self._require_unchanged()
        return tensors

    def _assemble(self, spans: list[Span]) -> Item:
        """Join the spans, each after the tokens that are repeated for it."""
        pieces = [self._read(span) for span in spans]
        if not self._pack:
            return pieces[0] | {"subject": spans[0].subject, "start": spans[0].start}
        sizes = [len(piece["tokens"]) for piece in pieces]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]} | {
            "subject": np.repeat([span.subject for span in spans], sizes),
            "start": np.repeat([span.start for span in spans], sizes),
            "positions": np.concatenate([np.arange(size) for size in sizes]),
        }

    def _labelled(self, pasts: "LabelledPasts", index: int) -> Item:
        """Read as much of a label's past as fits in the window, from its end."""
        span = pasts.past(index, self._tensors)
        if self._window and span.stop > self._window:
            reserved = int(self._static.reserved[span.subject]) if self._static else 0
            span = span._replace(start=span.stop - self._window + reserved)
        item = self._assemble([span]) | {"prediction_time": pasts.times[index]}
        item.pop("loss_mask", None)
        return item if pasts.values is None else item | {"label": pasts.values[index]}

    def _read(self, span: Span) -> Item:
        first = int(self._tensors["offsets"][span.subject])
        own = slice(first + span.start, first + span.stop)
        repeated = np.zeros(0, np.int64)
        if self._static:
            repeated = first + self._static.before(span, self.tokens[first : own.stop])
        piece = {
            name: np.concatenate([tensor[repeated], tensor[own]])
            for name, tensor in self._tensors.items()
            if name != "offsets"
        }
        piece["tokens"] = piece["tokens"].astype(np.int64)
        piece["mask"] = np.ones(len(piece["tokens"]), bool)
        if "times" not in piece:  # documents have none, and none are stored
            piece["times"] = np.full(len(piece["tokens"]), NO_TIME)
        if self._pack or self._static or self._format == "transformers":
            # A span's first token does not follow the one before it here, so it is no target.
            piece["loss_mask"] = piece["mask"].copy()
            piece["loss_mask"][: len(repeated) + 1] = False
        return piece

    def _padded(self, item: Item, length: int) -> Item:
        if not (missing := length - len(item["tokens"])):
            return item
        fills: Item = _FILLS | {"tokens": self._pad_token}
        if self._pack:
            # Padding has positions of its own, so that it counts as one more sequence.
            fills |= {"subject": -1, "start": -1, "positions": np.arange(missing)}
        return item | {
            name: np.append(item[name], np.full(missing, fill, item[name].dtype))
            for name, fill in fills.items()
            if name in item
        }

    def _for_transformers(self, item: Item) -> Item:
        inputs = {"input_ids": item["tokens"]}
        if self._pasts is None:
            inputs["labels"] = np.where(item["loss_mask"], item["tokens"], _NO_LOSS)
        elif "label" in item:
            inputs["labels"] = item["label"]
        if self._pack:
            # Models find the boundaries where positions restart, but only if they get no mask.
            return inputs | {"position_ids": item["positions"]}
        return inputs | {"attention_mask": item["mask"].astype(np.int64)}

    def _mtime(self) -> int | None:
        path = self._folder / self._entry.file
        return path.stat().st_mtime_ns if path.exists() else None

    def _require_unchanged(self) -> None:
        if self._mtime() != self._opened_mtime:
            raise TokenloomError(
                f"{self._folder} was exported again after this dataset was opened. Open it again, "
                "or train on a copy of the folder."
            )


def _check_label_options(
    labels: object, outcome: str | None, stride: int | None, pack: bool
) -> None:
    if labels is None:
        if outcome is not None:
            raise TokenloomError("outcome chooses among labels. Give labels, or a task, with it.")
    elif not isinstance(labels, str | PathLike):
        raise TokenloomError(
            f"labels is a {type(labels).__name__}. Give the path of a labels.parquet; "
            "save a filtered table as Parquet first."
        )
    elif pack or stride is not None:
        option = "pack" if pack else "stride"
        raise TokenloomError(f"Each label is one item, so {option} does not apply. Leave it out.")


def _checked_stride(
    window: int | None, stride: int | None, pack: bool, repeat_static: bool, format: str
) -> int:
    """Refuse options that do not fit together, and return the stride, or 0 with no window."""
    if format not in get_args(Format):
        raise TokenloomError(f"There is no format {format!r}. {suggest(format, get_args(Format))}")
    for name, value in (("window", window), ("stride", stride)):
        if value is not None and not (isinstance(value, Integral) and int(value) > 0):
            raise TokenloomError(f"{name} is {value!r}. Give a whole number of tokens, 1 or more.")
    if stride is not None and stride > (window or 0):
        raise TokenloomError(
            f"stride is {stride} and window is {window}, which would leave tokens out. "
            "Give a window at least as long as the stride."
        )
    for_transformers = format == "transformers"
    if window is None:
        if pack or repeat_static or for_transformers:
            option = "pack" if pack else "repeat_static" if repeat_static else f"format={format!r}"
            raise TokenloomError(f"{option} needs a window. Give the model's context length.")
        return 0
    stride = stride or max(window - for_transformers, 1)
    if repeat_static and stride < _LEAST_STATIC_STRIDE:
        raise TokenloomError(
            f"A stride of {stride} leaves no room for repeat_static. "
            f"Give a window and a stride of {_LEAST_STATIC_STRIDE} or more."
        )
    return stride
