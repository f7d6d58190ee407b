from datetime import datetime

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from tokenloom import Project
from tokenloom.text.subwords.loading import load_tokenizer

pytestmark = pytest.mark.slow

MAX_TOKENS = 24
SPANS = ["subword_positions", "raw_starts", "raw_ends"]


def notes_from(demo, table):
    """Timed as the preset times events: from admission, on a nominal day."""
    clock = pl.col("unitadmittime24").str.to_time("%H:%M:%S")
    admitted = pl.lit(datetime(2000, 1, 1)).dt.combine(clock)
    stays = pl.read_csv(demo / "patient.csv", infer_schema=False)
    rows = pl.read_csv(demo / f"{table}.csv", infer_schema=False)
    return rows.join(stays, on="patientunitstayid", how="left", maintain_order="left").select(
        document_id=f"{table}id",
        subject_id="patientunitstayid",
        written=admitted + pl.duration(minutes=pl.col(f"{table}offset").cast(pl.Int64)),
        text=f"{table}string",
        corpus=pl.lit(table),
    )


def by_token(timelines):
    positions = pl.int_ranges(pl.col("tokens").list.len())
    rows = timelines.with_columns(pl.col("subject_id").cast(pl.String), position=positions)
    return rows.explode("tokens", "times", "position").collect()


def test_eicu_notes_trace_back_to_their_text_and_leave_the_events_alone(shared, tmp_path):
    demo = shared / "data" / "eicu_demo"
    tables = {name: notes_from(demo, name) for name in ("diagnosis", "treatment")}
    for name, table in tables.items():
        table.write_parquet(tmp_path / f"{name}.parquet")
    corpus = {
        "dataset": "eicu",
        "id_column": "document_id",
        "subject_column": "subject_id",
        "time_column": "written",
        "config": {"cleaning_profile": "subword_cooperative", "subword": {"source": "core_bpe_en"}},
    }
    notes = {"corpora": list(tables), "max_tokens": MAX_TOKENS}
    described = {
        "datasets": {"eicu": {"tables": str(demo), "collation": "eicu"}},
        "corpora": {name: {"source": f"{name}.parquet", **corpus} for name in tables},
        "tokenizers": {
            "plain": {"train_on": ["eicu"]},
            "noted": {"train_on": ["eicu"], "notes": notes},
        },
    }
    (tmp_path / "tokenloom.yaml").write_text(yaml.safe_dump(described))
    project = Project.load(tmp_path)
    project.run()

    plain, woven = (by_token(project.timelines("eicu", name)) for name in ("plain", "noted"))
    opening = project.tokenizer("noted")("NOTE//START")
    events = woven.filter(pl.col("tokens") < opening)
    assert_frame_equal(events.drop("position"), plain.drop("position"))

    time = pl.col("times").dt.replace_time_zone(None)
    stays = plain.group_by("subject_id").agg(first=time.min(), last=time.max())
    documents = pl.concat(tables.values()).join(stays, on="subject_id")
    due = documents.filter(pl.col("written") <= pl.col("last"))
    folder = project.output / "timelines/eicu@noted"
    traces = pl.read_parquet(folder / "note_tokens.parquet").cast({"subject_id": pl.String})
    traces = traces.join(due, on=["subject_id", "corpus", "document_id"], validate="1:1")
    assert len(traces) == len(due) == woven["tokens"].eq(opening).sum() > 3000

    place = pl.col("position") + 1 + pl.int_range(pl.len()).over("corpus", "document_id")
    subwords = traces.explode(SPANS).with_columns(position=place)
    subwords = subwords.join(woven, on=["subject_id", "position"])
    assert len(subwords) == woven["tokens"].gt(opening + 1).sum()
    assert subwords.select((time == pl.max_horizontal("written", "first")).all()).item()
    assert traces["raw_starts"].list.len().max() == MAX_TOKENS

    pieces = load_tokenizer("core_bpe_en", None).pieces
    spelled = [
        pieces[token - opening - 2].replace("Ġ", " ").strip() for token in subwords["tokens"]
    ]
    spans = subwords["text", "raw_starts", "raw_ends"].rows()
    assert spelled == [text[start:end].strip() for text, start, end in spans]

    for row in subwords.sample(20, seed=0).iter_rows(named=True):
        found = project.trace(row["subject_id"], row["position"], "eicu", "noted")
        wanted = [row[name] for name in ("corpus", "document_id", *SPANS)]
        assert list(vars(found).values()) == wanted
