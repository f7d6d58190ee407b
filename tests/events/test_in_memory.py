"""The engine takes Arrow batches from anywhere, such as one patient in memory."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tests.events.tiny import after, event, write
from tokenloom.events.engine import jobs
from tokenloom.events.engine.shards import order_shard
from tokenloom.events.settings import load_settings
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute


@dataclass
class OneTable:
    table: pa.Table
    path = Path("memory")
    id_type, time_type = pa.string(), pa.timestamp("us")

    @property
    def row_groups(self):
        return [len(self.table)]

    def read(self, row_groups, most_rows):
        yield self.table

    def notices(self):
        return []


def test_a_new_patient_is_tokenized_with_no_file(tmp_path):
    training = [event("HR", value=value) for value in (60, 70, 80)] + [
        event("HR", after(minutes=90))
    ]
    folder = write(tmp_path, training)
    settings, compute = load_settings(n_bins=2, insert_spacers=True), Compute()
    learned, _ = jobs.tokenize_to(Collated.in_folder(folder), settings, folder / "out", compute)
    patient = {
        "subject_id": pa.array(["new", "new"]).dictionary_encode(),
        "time": [after(minutes=90), after()],
        "code": pa.array(["HR", "HR"]).dictionary_encode(),
        "numeric_value": pa.array([99, 50], pa.float32()),
        "text_value": pa.nulls(2, pa.string()).dictionary_encode(),
    }
    splits = pa.table({"subject_id": ["new"], "split": ["held_out"]})

    binned = jobs.bin_batches(OneTable(pa.table(patient)), splits, learned, compute)

    shard = order_shard(binned.dataset, binned.word_table, settings, *binned.shards)
    tokens = binned.word_table.tokens(learned.lookup)[shard.ranks, 0]
    words = [learned.lookup.words[token] for token in tokens]
    assert words == ["BOS", "HR_Q0", "TIME//1h-2h", "HR_Q1", "EOS"]
