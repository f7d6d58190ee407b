import csv
import gzip
import io
import itertools
import json
import tracemalloc
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenloom.support.errors import TokenloomError
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import (
    MAX_DOCUMENT_CHARACTERS,
    notices_of,
    read_documents,
    source_files,
)

TABLES = ["jsonl", "ndjson.gz", "csv", "tsv", "parquet"]
TEXTS = ["  padded \r\n\r\n", "", 'a, "b";\tc\rd\n', "Café 🩺\u2028\x85\0", "NA", "=1+1"]


def batches(source, size=1000, extra=(), **settings):
    return list(read_documents(source, PreprocessConfiguration(**settings), size, extra))


def read(source, **settings):
    found = batches(source, **settings)
    return [pair for batch in found for pair in zip(batch.ids, batch.texts, strict=True)]


def refusal(source, **settings):
    with pytest.raises(TokenloomError) as caught:
        batches(source, **settings)
    assert "SECRET" not in caught.value.shareable
    return caught.value


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def table(folder, suffix, **columns):
    path = folder / f"notes.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.table(columns), path)
        return path
    rows = list(zip(*columns.values(), strict=True))
    if "json" in suffix:
        lines = (json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
        return write(path, "".join(lines))
    out = io.StringIO()
    csv.writer(out, delimiter="\t" if suffix == "tsv" else ",").writerows([columns, *rows])
    return write(path, out.getvalue())


@pytest.mark.parametrize("suffix", TABLES)
def test_texts_and_ids_come_back_exactly(tmp_path, suffix):
    ids = [f"00{n}" for n in range(7)]
    path = table(tmp_path, suffix, ID=ids, Text=[*TEXTS, None])
    assert read(path, size=10) == list(zip(ids, [*TEXTS, ""], strict=True))
    counts = sum((batch.notices for batch in batches(path, 10)), Counter())
    assert [(notice.kind, notice.count) for notice in notices_of(counts)] == [
        ("empty_documents", 2)
    ]


@pytest.mark.parametrize("suffix", TABLES)
def test_a_lone_text_column_gets_ids_from_its_file(tmp_path, suffix):
    assert read(table(tmp_path, suffix, text=TEXTS)) == [
        (f"notes.{suffix}:{n}", text) for n, text in enumerate(TEXTS, 1)
    ]


@pytest.mark.parametrize("suffix", TABLES)
def test_splits_are_normalised_and_extras_come_along(tmp_path, suffix):
    path = table(
        tmp_path, suffix, text=list("abc"), Split=[" Train", "Held-out", ""], age=[None, 2, 3]
    )
    (batch,) = batches(path, extra=["AGE"], split_column="split")
    assert batch.splits == ["train", "held_out", None]
    assert batch.notices == {"documents_without_split": 1}
    ages = [None, 2, 3] if suffix == "parquet" else [None, "2", "3"]
    assert batch.extra["AGE"].to_pylist() == ages


@pytest.mark.parametrize("suffix", TABLES)
@pytest.mark.parametrize("setting", ["text_column", "id_column", "split_column"])
def test_a_missing_column_suggests_the_nearest(tmp_path, suffix, setting):
    path = table(tmp_path, suffix, text=["SECRET"], remark=["SECRET"])
    assert 'Did you mean "remark"?' in refusal(path, **{setting: "remarks"}).shareable


@pytest.mark.parametrize("suffix", TABLES)
def test_a_repeated_or_missing_id_is_refused_by_place(tmp_path, suffix):
    ids = ["SECRET", *map(str, range(40)), "SECRET"]
    first = 2 if suffix.endswith("sv") else 1
    for size in (1, 1000):
        error = refusal(table(tmp_path, suffix, id=ids, text=["a"] * 42), size=size)
        assert f" {first} and " in error.shareable
        assert f" {first + 41} have the same id" in error.shareable
        assert "SECRET" in error.private
    error = refusal(table(tmp_path, suffix, id=["a", None], text=["a", "b"]))
    assert f" {first + 1} has no id" in error.shareable


@pytest.mark.parametrize(
    ("suffix", "value"),
    [("jsonl", 7), ("jsonl", 7.0), ("parquet", 7.0), ("parquet", Decimal("7.00"))],
)
def test_a_whole_number_is_an_id_without_a_fraction(tmp_path, suffix, value):
    assert read(table(tmp_path, suffix, id=[value], text=["a"])) == [("7", "a")]


def test_strings_are_documents_and_are_drawn_only_as_needed():
    assert read(["notes.txt", "", None]) == [("0", "notes.txt"), ("1", ""), ("2", "")]
    endless = read_documents(itertools.repeat("abc"), PreprocessConfiguration(), 10)
    assert next(endless).texts == ["abc"] * 3
    assert read([]) == []


@pytest.mark.parametrize(
    "source", [{"text": ["a"]}, pa.table({"text": ["a"]}), b"a", 3, ["a", 3], ["SECRET\ud800"]]
)
def test_what_is_not_a_list_of_strings_is_refused(source):
    refusal(source)


def test_folders_globs_and_lists_of_paths_name_files_alike(tmp_path):
    home = tmp_path / "notes [é]"
    files = [
        write(home / "a/2.txt", "\ufeff two\r\n"),
        write(home / "a/10.txt", ""),
        write(home / "b.txt", "b\r"),
    ]
    for hidden in (
        ".git/x.txt",
        ".x.txt",
        "Thumbs.db",
        "~$b.txt",
        "b.txt~",
        "b.txt:Zone.Identifier",
    ):
        write(home / hidden, b"\xff")
    expected = [("a/2.txt", " two\r\n"), ("a/10.txt", ""), ("b.txt", "b\r")]
    for source in (home, str(home), f"{home}/**/*.txt", home / "**", files):
        assert read(source) == expected
    assert source_files(home) == files


@pytest.mark.parametrize(
    "source", ["", "nots.txt", "*.nothing", "a SECRET note?", "SECRET" * 99, "SECRET\0", "~SECRET "]
)
def test_a_lone_string_is_never_a_document(source):
    assert "No file, folder or glob matches" in refusal(source).shareable


def test_a_source_with_no_columns_cannot_have_splits(tmp_path):
    for source in (["a"], write(tmp_path / "a.txt", "a")):
        assert "split_column" in refusal(source, split_column="split").shareable


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", "SECRET", "a.pdf cannot be read"),
        ("a.json", '["SECRET"]', "JSON Lines"),
        ("scan", "%PDF-1.4", "scan is not plain"),
        ("a.bin", "SECRET\0", "a.bin is not plain"),
        ("a.txt", b"SECRET\r\n\r\n\xe9", "a.txt, line 3 is not utf-8"),
        ("a.txt", "SECRET".encode("utf-16-le"), "a.txt, line 1 is not utf-8"),
        ("a.csv", b"text\nSECRET\n\xe9", "a.csv, line 3 is not utf-8"),
        ("a.csv", 'id,text\n1,"a\nb"\n2,"SECRET\n3,c\n', "line 4 opens a quote"),
        ("a.csv", "id,text\n1,SECRET, b\n", "line 2 has 3 field"),
        ("a.csv", "id,text\n1,a\nid,text\n", "line 3 repeats the header"),
        ("a.csv", "1,SECRET\n2,SECRET\n", 'no column "text"'),
        ("a.csv", 'id, text\n1, "SECRET"\n', "line 2 has a space before a quote"),
        ("a.csv", "note\nSECRET\ntext\nb\n", "could be documents"),
        ("a.csv", "id,text\n", "holds no documents"),
        ("a.parquet", "SECRET", "cannot be read as Parquet"),
    ],
)
def test_a_faulty_file_in_a_folder_is_refused_by_name(tmp_path, name, content, message):
    write(tmp_path / name, content)
    assert message in refusal(tmp_path).shareable


@pytest.mark.parametrize(
    "line",
    [
        b'{"id": 2, "text": "SECRET',
        b'{"id": 2, "text": "SECRET\xe9"}',
        b'{"id": 2, "text": "SECRET\\ud800"}',
        b'{"id": 2, "text": ["SECRET"]}',
        b'{"id": 2, "SECRET": 1}',
        b'{"id": true, "text": "SECRET"}',
        b'{"id": 1e30, "text": "SECRET"}',
        b'{"text": "SECRET"}',
        b'"SECRET"',
        pytest.param(b"[" * 200_000, id="nested"),
    ],
)
def test_a_broken_json_line_is_refused_with_its_number(tmp_path, line):
    path = write(tmp_path / "a.jsonl", b'{"id": 1, "text": "a"}\n \n' + line)
    assert f"{path}, line 3 " in refusal(path).shareable


def test_titles_and_blank_rows_of_a_csv_are_counted(tmp_path):
    (batch,) = batches(write(tmp_path / "a.csv", "Export\n\nid;text\n1;a, b\n;\n\n"))
    assert (batch.texts, batch.notices) == (["a, b"], {"rows_above_header": 2, "blank_rows": 2})


def test_commas_and_blank_lines_are_text_in_a_csv_of_one_column(tmp_path):
    (batch,) = batches(write(tmp_path / "a.csv", "text\na, b\n\nc, d\n"))
    assert batch.texts == ["a, b", "", "c, d"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_stated_encoding_holds_for_every_kind_of_text(tmp_path, encoding):
    for name, content in {"a.txt": "é", "b.csv": "text\né", "c.jsonl": '{"text": "é"}'}.items():
        write(tmp_path / name, content.encode(encoding))
    assert [text for _, text in read(tmp_path, encoding=encoding)] == ["é"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["txt", "jsonl", "csv", "parquet"])
def test_the_size_limit_is_exact(tmp_path, suffix):
    def source(text):
        if suffix == "txt":
            return write(tmp_path / "a.txt", text)
        return table(tmp_path, suffix, text=[text])

    text = "a," * (MAX_DOCUMENT_CHARACTERS // 2)
    assert len(read(source(text))[0][1]) == len(text)
    assert "limit of 20,000,000" in refusal(source(text + "aa")).shareable


def test_one_row_group_of_long_notes_is_not_held_whole(tmp_path):
    path = tmp_path / "a.parquet"
    notes = pa.table({"text": [f"{n} " * 100_000 for n in range(100, 200)]})  # 40 MB
    pq.write_table(notes, path, use_dictionary=False, write_batch_size=1)
    before, held = pa.total_allocated_bytes(), []
    tracemalloc.start()
    for _ in read_documents(path, PreprocessConfiguration(), 1_000_000):
        held.append(pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(held) == 50
    assert max(held) < 30_000_000


@pytest.mark.parametrize("split", ["training", "Train.", "trian", "\uff54rain"])
def test_a_split_that_is_nearly_train_is_reported(tmp_path, split):
    splits = ["train", split, "tuning", "test", "validation", "held_out"]
    path = table(tmp_path, "csv", text=list("abcdef"), split=splits)
    assert batches(path, split_column="split")[0].notices == {"splits_like_train": 1}


def test_a_table_saved_as_txt_is_never_silently_one_document(tmp_path):
    assert read(write(tmp_path / "notes.CSV.txt", "id,text\n7,a\n")) == [("7", "a")]
    assert read(write(tmp_path / "notes.jsonl.txt", '{"id": 7, "text": "a"}')) == [("7", "a")]
    (sheet,) = batches(write(tmp_path / "sheet.txt", "ID\tText\r\n7\ta\r\n"))
    assert "rename to .tsv" in notices_of(sheet.notices)[0].message
    assert not batches(write(tmp_path / "note.pdf.txt", "Text\nNa\t130\n"))[0].notices


def test_extra_numbers_in_json_lines_are_read_as_in_parquet(tmp_path):
    # pandas makes floats of a column of subjects in which one is missing.
    path = table(tmp_path, "jsonl", text=["a"] * 4, who=[7.0, float("nan"), 8, 2.5])
    (batch,) = batches(path, extra=["who"])
    assert batch.extra["who"].to_pylist() == ["7", None, "8", "2.5"]


def test_a_subject_that_may_have_been_rounded_is_not_made_whole(tmp_path):
    (batch,) = batches(table(tmp_path, "jsonl", text=["a"], who=[2.0**60]), extra=["who"])
    assert batch.extra["who"].to_pylist() == ["1.152921504606847e+18"]
