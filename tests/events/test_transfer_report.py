import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from tests.events.tiny import after, event, write
from tokenloom import Tokenizer
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.events.engine.jobs import read_binned
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.events.transfer.jobs import write_report
from tokenloom.events.transfer.report import Thresholds
from tokenloom.io.collated import Collated
from tokenloom.io.publishing import publish
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError


def lab(code, middle, subjects=40, each=5, spread=0.2):
    draws = np.random.default_rng(subjects).lognormal(0, spread, (subjects, each)) * middle
    return [
        event(code, after(hours=5 * at), float(value), subject=f"s{subject}")
        for (subject, at), value in np.ndenumerate(draws)
    ]


def plain(code, text=None, subjects=40):
    return [event(code, text=text, subject=f"s{subject}") for subject in range(subjects)]


class Transfer:
    def __init__(self, home, source, target, **settings):
        trains = {f"s{n}": "train" for n in range(60)}
        self.source = write(home / "source", source, trains)
        self.learned, _ = tokenize_folder(self.source, load_settings(**settings), Compute())
        self.folder = write(home / "target", target, trains | {"s0": "held_out", "s1": None})
        _, self.summary = tokenize_folder(self.folder, self.learned, Compute())
        self.json = json.loads((self.folder / "transfer_report.json").read_text())
        self.flags = {flag["code"]: flag for flag in self.json["flagged"]}
        self.kinds = {code: flag["kind"] for code, flag in self.flags.items()}

    def alone(self):
        binned = read_binned(Collated.in_folder(self.folder), self.learned, Compute())
        with publish(self.folder.with_name("alone")) as staging:
            return write_report(binned, self.learned, staging, Compute(), Thresholds(), title="t")


def tokenize(*arguments):
    command = [sys.executable, "-m", "tokenloom", "tokenize", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


SOURCE = lab("LAB//creatinine", 1) + lab("LAB//hemoglobin", 12) + plain("SEX", "f")
TARGET = lab("LAB//creatinine", 88.4, 50) + lab("LAB//haemoglobin", 120, 50) + plain("SEX", "f")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fused": False},
        {"insert_clocks": True, "insert_spacers": True},
        {"fall_back_to_code": True, "code_parts": {"LAB//*": [2]}},
        {"bins_by_code": {"LAB//cr*": [0.8, 1, 1.2]}},
    ],
)
def test_the_rates_are_those_of_the_timelines(tmp_path, settings):
    late = [event("SEX", after(days=40), text="f", subject="s2")]
    run = Transfer(tmp_path, SOURCE, TARGET + late, **settings)
    tokens = pl.read_parquet(run.folder / "tokens_times.parquet")["tokens"].explode()
    alone = run.alone()
    assert run.json["unknown_rate"] == alone.unknown_rate == (tokens == 0).sum() / len(tokens) > 0
    assert {name: (rate.tokens, rate.unknown_tokens) for name, rate in alone.by_split.items()} == {
        name: (split.tokens, split.unknown_tokens) for name, split in run.summary.splits.items()
    }
    assert alone.by_prefix["LAB"].unknown_tokens >= 250
    assert run.kinds == {"LAB//creatinine": "unit", "LAB//haemoglobin": "unit"}
    assert "LAB//hemoglobin" in run.json["unseen_source_codes"]
    assert [check.passed for check in alone.checks(Thresholds(max_flagged=2))] == [False, True]
    codes = pl.read_parquet(run.folder / "transfer_codes.parquet")
    assert codes.select("code", "events", "flag").rows() == [
        ("LAB//creatinine", 250, "unit"),
        ("LAB//haemoglobin", 250, "unit"),
        ("SEX", 41, None),
    ]


def test_the_reviewed_draft_mends_the_transfer(tmp_path):
    run = Transfer(tmp_path, SOURCE, TARGET)
    draft, events = run.folder / "code_map_draft.csv", (run.folder / "meds.parquet").read_bytes()
    with pytest.raises(TokenloomError, match="another name"):
        tokenize_folder(run.folder, run.learned, Compute(), read_code_map(draft))
    mine = draft.rename(tmp_path / "map.csv")
    said = tokenize("-p", run.folder, "-t", run.source / "tokenizer.yaml", "--code-map", mine)
    report = json.loads((run.folder / "transfer_report.json").read_text())
    assert (report["unknown_rate"], report["flagged"]) == (0, [])
    assert "transfer_report.html" in said.stdout
    assert (run.folder / "meds.parquet").read_bytes() == events
    assert read_code_map(draft).rules == read_code_map(mine).rules
    assert not [path for path in run.folder.iterdir() if path.is_dir()]


def test_a_report_lasts_as_long_as_its_timelines(tmp_path):
    run = Transfer(tmp_path, SOURCE, TARGET)
    Tokenizer(processed_data_home=run.folder).save_all()
    assert list(run.folder.glob("transfer_*")) == []
    frozen = Tokenizer(processed_data_home=run.folder).load(run.source / "tokenizer.yaml")
    frozen.save_all()
    assert len(list(run.folder.glob("transfer_*"))) == 3
    assert "transfer_unit" in [notice.kind for notice in frozen.notices]


@pytest.mark.parametrize(("source", "target"), [(40, 3), (3, 40)])
def test_many_values_of_few_subjects_are_no_evidence(tmp_path, source, target):
    run = Transfer(tmp_path, lab("A", 1, source, 300), lab("A", 100, target, 300))
    assert run.kinds == {}


def test_one_subject_cannot_outvote_the_rest(tmp_path):
    assert Transfer(tmp_path, lab("A", 1), lab("A", 1, 50) + lab("A", 100, 1, 3000)).kinds == {}


def test_a_pile_is_judged_against_the_sources_own_share(tmp_path):
    source = lab("TIED", 5, spread=0) + lab("STUCK", 5)
    run = Transfer(tmp_path, source, lab("TIED", 5, spread=0) + lab("STUCK", 5, spread=0))
    assert run.kinds == {"STUCK": "pile_up"}
    assert "100% of values" in run.flags["STUCK"]["reason"]


def test_values_lost_to_a_plausible_range_are_flagged(tmp_path):
    run = Transfer(tmp_path, lab("A", 1), lab("A", 100), value_ranges={"A": [0, 20]})
    assert run.kinds == {"A": "out_of_range"}


def test_lookalikes_are_neither_renamed_nor_suggested(tmp_path):
    source = plain("DX//diabetes_type_1") + lab("LAB//pco2_venous", 30, spread=0.1)
    target = plain("DX//diabetes_type_2") + lab("LAB//po2_venous", 45, spread=0.1)
    run = Transfer(tmp_path, source, target + plain("DX//rare", subjects=2))
    assert {code: (flag["nearest"], flag["rename_to"]) for code, flag in run.flags.items()} == {
        "DX//diabetes_type_2": ([], None),
        "LAB//po2_venous": ([], None),
    }


def test_codes_stay_text_and_text_values_stay_out(tmp_path):
    code = "<script>x</script>//`a`|<img src=x>"
    run = Transfer(tmp_path, plain("NOTE", "private"), plain(code) + plain("NOTE", "secret"))
    page, report = (run.folder / "transfer_report.html").read_text(), run.alone()
    assert "<script>x" not in page and "<img" not in page and "&lt;script&gt;" in page
    summaries = str([report.markdown(), report.notices(), report.checks(Thresholds())])
    assert "private" not in summaries and "secret" not in summaries + page
    assert "`` <script>x</script>//`a`\\|<img src=x> ``" in report.markdown()


def test_data_without_events_gets_an_empty_report(tmp_path):
    run = Transfer(tmp_path, SOURCE, [])
    assert (run.json["unknown_rate"], run.json["flagged"]) == (0, [])
    assert run.json["unseen_source_codes"] == ["LAB//creatinine", "LAB//hemoglobin", "SEX_f"]


def test_a_reworded_name_is_drafted_only_if_its_values_fit(tmp_path):
    source = lab("LAB//bilirubin_total", 1) + lab("LAB//alt", 30) + lab("LAB//glucose", 110)
    target = lab("LAB//total_bilirubin", 1) + lab("LAB//alt_(sgpt)", 30)
    target += lab("LAB//glucose_(csf)", 65) + plain("DX//right_to_left_shunt")
    run = Transfer(tmp_path, source + plain("DX//left_to_right_shunt"), target)
    assert {code: flag["rename_to"] for code, flag in run.flags.items() if flag["rename_to"]} == {
        "LAB//total_bilirubin": "LAB//bilirubin_total",
        "LAB//alt_(sgpt)": "LAB//alt",
    }


def test_an_uncertain_factor_is_flagged_but_not_drafted(tmp_path):
    run = Transfer(tmp_path, lab("A", 100, spread=1.5), lab("A", 1.7, 50, spread=1.1))
    assert (run.kinds, run.flags["A"]["scale"]) == ({"A": "unit"}, None)
    assert not read_code_map(run.folder / "code_map_draft.csv").rules


def test_a_code_is_not_renamed_to_itself_with_a_text(tmp_path):
    run = Transfer(
        tmp_path, plain("ASMT//follows_commands", "y"), plain("ASMT//follows_commands", "n")
    )
    assert [flag["rename_to"] for flag in run.flags.values()] == [None]


def test_a_description_stands_beside_its_code_and_tells_the_usual_factor(tmp_path):
    code = "LAB//50912"
    (tmp_path / "target").mkdir()
    described = pl.DataFrame({"code": [code], "description": ["Creatinine"]})
    described.write_parquet(tmp_path / "target/code_descriptions.parquet")
    found = Transfer(tmp_path, lab(code, 1), lab(code, 95, 50))
    assert found.flags[code]["description"] == "Creatinine"
    assert found.flags[code]["scale"] == pytest.approx(1 / 88.4)  # and not a power of ten
    codes = pl.read_parquet(found.folder / "transfer_codes.parquet")
    assert codes["description"].to_list() == ["Creatinine"]
    assert "<bdi>Creatinine" in (found.folder / "transfer_report.html").read_text()
