"""Which rules the transfer report drafts, which it only lists, and which it never offers."""

import json
import shlex

import polars as pl
import pytest

from tests.docs import pages
from tests.events.test_transfer_report import Transfer, lab, plain
from tests.events.tiny import write_parents
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.transfer import matching
from tokenloom.events.transfer.labs import LabTable, lab_table
from tokenloom.events.transfer.names import compare, read_name
from tokenloom.support.compute import Compute


def rules(run, firm):
    found = run.json["proposals"]
    return {rule["code"]: rule["new_code"] for rule in found if rule["firm"] == firm}


def draft(run):
    return {rule.code: rule for rule in read_code_map(run.folder / "code_map_draft.csv").rules}


def alike(one, other, labs):
    return compare(read_name(one, None, labs), read_name(other, None, labs), labs)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("hgb", "hemoglobin"),
        ("Haemoglobin", "hemoglobin"),
        ("alk_phos.", "alkaline_phosphatase"),
        ("WBC x 1000", "white_blood_cells"),
        ("Bilirubin, Total", "total_bilirubin"),
        ("LOINC//718-7//g/dL", "loinc_718-7"),
    ],
)
def test_names_are_alike_without_the_table(one, other):
    assert not alike(f"L//{one}", f"L//{other}", LabTable()).doubt


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("troponin_-_i", "troponin_t"),
        ("troponin_(i)", "troponin_t"),
        ("vitamin_k", "vitamin_d"),
        ("mcv", "imv"),
        ("mch", "mchc_x"),
        ("urinary_sodium", "sodium"),
        ("direct_bilirubin", "bilirubin_total"),
        ("lactate_dehydrogenase", "lactate"),
        ("po2_venous", "pao2"),
        ("lymphocytes_(%)", "lymphocytes_absolute"),
        ("not_prone", "prone"),
        ("icd9cm_4019", "icd9proc_4019"),
    ],
)
def test_names_that_differ_in_meaning_are_not_alike(one, other):
    assert alike(f"L//{one}", f"L//{other}", lab_table()) is None


@pytest.mark.parametrize(
    "code", ["", "//", "L//", "L//()", "L//_-_", "L//(%)", "////mg", "x" * 9999]
)
def test_a_code_without_a_name_is_like_nothing(code):
    assert alike(code, "L//sodium", lab_table()) is None


def test_no_name_in_the_table_has_two_meanings():
    labs = lab_table()
    assert all(labs.standardize(name) == usual for name, usual in labs.synonyms.items())
    assert labs.standardize(("mch",)) != labs.standardize(("mchc",))


def test_an_order_follows_its_result_and_values_choose_between_names(tmp_path):
    source = lab("RES//monocytes_percent", 7) + lab("RES//monocytes_absolute", 0.6)
    source += lab("RES//ph_arterial", 7.4, spread=0.01) + lab("RES//ph_venous", 7.4, spread=0.01)
    source += [*plain("ORD//monocytes_percent"), *plain("ORD//monocytes_absolute")]
    target = lab("RES//monos", 7, 50) + lab("RES//ph", 7.4, 50, spread=0.01) + plain("ORD//monos")
    run = Transfer(tmp_path, source, target)
    firm = {"RES//monos": "RES//monocytes_percent", "ORD//monos": "ORD//monocytes_percent"}
    assert rules(run, True) == {code: rule.new_code for code, rule in draft(run).items()} == firm
    assert rules(run, False) == {"RES//ph": "RES//ph_arterial"}
    assert "values fit" in draft(run)["RES//monos"].reason


def test_a_source_code_is_given_once(tmp_path):
    source = lab("L//hemoglobin", 12) + lab("L//bicarbonate", 24)
    target = lab("L//hgb", 12, 50) + lab("L//hb", 12, 20)
    run = Transfer(tmp_path, source, target + lab("L//bicarbonate", 24) + lab("L//hco3", 24))
    assert rules(run, True) == {"L//hgb": "L//hemoglobin"}
    assert rules(run, False) == {"L//hb": "L//hemoglobin", "L//hco3": "L//bicarbonate"}


def test_drugs_that_are_spelled_alike_are_never_firm(tmp_path):
    source = lab("M//prednisone", 20) + plain("M//epinephrine")
    run = Transfer(tmp_path, source, lab("M//prednisolone", 20) + plain("M//norepinephrine"))
    assert draft(run) == {}


def test_values_alone_do_not_choose_between_kinds_of_event(tmp_path):
    source = lab("BOLUS//fentanyl_mcg", 50) + lab("DRIP//fentanyl_mcg/hour", 150)
    run = Transfer(tmp_path, source, lab("END//fentanyl", 50))
    assert (rules(run, True), rules(run, False)) == ({}, {"END//fentanyl": "BOLUS//fentanyl_mcg"})


def test_a_test_with_two_usual_units_and_wide_values_is_doubtful(tmp_path):
    run = Transfer(tmp_path, lab("L//crp", 9, spread=2), lab("L//c_reactive_protein", 9, spread=2))
    assert draft(run) == {} and "mg/dL from mg/L" in run.json["proposals"][0]["reason"]


def test_stated_units_give_the_exact_factor_or_rule_a_match_out(tmp_path):
    source = lab("M//fentanyl_mcg/hour", 50) + lab("M//propofol_mg", 20) + lab("V//temp_c", 37)
    source += lab("L//1//mg/dL", 1)
    target = lab("M//fentanyl_(mg/hr)", 0.05) + lab("M//propofol_ml", 20) + lab("L//1//mg/L", 10)
    target += [(s, t, "V//temperature_f", v * 1.8 + 32, x) for s, t, _, v, x in lab("", 37)]
    run = Transfer(tmp_path, source, target)
    assert {code: (rule.scale, rule.offset) for code, rule in draft(run).items()} == {
        "M//fentanyl_(mg/hr)": (1000, 0),
        "L//1//mg/L": (0.1, 0),
        "V//temperature_f": (5 / 9, -160 / 9),
    }
    assert rules(run, False) == {}


def test_descriptions_standard_codes_and_parents_are_evidence(tmp_path):
    (tmp_path / "target").mkdir()
    parents = {"LOCAL//7": ["LOINC/718-7"], "ICD//10//I509": ["ICD//10//I50"], "LOCAL//8": None}
    path = write_parents(tmp_path / "target", parents) / "code_descriptions.parquet"
    described = pl.Series("description", [None, None, "Urea Nitrogen"])
    pl.read_parquet(path).with_columns(described).write_parquet(path)
    source = lab("LAB//LOINC//718-7", 12) + lab("LAB//bun", 20)
    source += plain("DX//icd10cm_e11.65") + plain("DX//icd10cm_i50")
    target = lab("LOCAL//7", 12) + lab("LOCAL//8", 20)
    run = Transfer(tmp_path, source, target + plain("ICD//10//E1165") + plain("ICD//10//I509"))
    assert rules(run, True) == {
        "LOCAL//7": "LAB//LOINC//718-7",
        "LOCAL//8": "LAB//bun",
        "ICD//10//E1165": "DX//icd10cm_e11.65",
    }
    assert rules(run, False) == {"ICD//10//I509": "DX//icd10cm_i50"}


def test_a_report_after_a_code_map_still_matches_codes_by_their_parents(tmp_path):
    (tmp_path / "target").mkdir()
    write_parents(tmp_path / "target", {"ICD//10//I509": ["ICD//10//I50"]})
    source = plain("DX//icd10cm_i50") + plain("A//ct")
    run = Transfer(tmp_path, source, plain("ICD//10//I509") + plain("A//CT"))
    mine = read_code_map((run.folder / "code_map_draft.csv").rename(tmp_path / "mine.csv"))
    tokenize_folder(run.folder, run.learned, Compute(), mine)
    run.json = json.loads((run.folder / "transfer_report.json").read_text())
    assert rules(run, False) == {"ICD//10//I509": "DX//icd10cm_i50"}


def test_millimoles_are_milliequivalents_only_of_ions_with_one_charge(tmp_path):
    source = lab("L//sodium//mEq/L", 140, spread=0.02) + lab("L//calcium//mEq/L", 4.6)
    target = lab("L//sodium//mmol/L", 140, spread=0.02) + lab("L//calcium//mmol/L", 2.3)
    [rule] = draft(Transfer(tmp_path, source, target)).values()
    assert (rule.new_code, rule.converts) == ("L//sodium//mEq/L", False)


def mix(code, middle, scale, offset=0, spread=0.2):
    return [
        (subject, time, code, value * scale + offset if subject < "s2" else value, text)
        for subject, time, _, value, text in lab(code, middle, spread=spread)
    ]


def test_two_units_in_one_code_are_flagged_also_where_the_tokenizer_learned_them(tmp_path):
    events = mix("creatinine", 1, 88.4) + mix("T", 37, 1.8, 32, 0.01) + mix("X", 5, 1000)
    events += mix("dose", 5, 10, spread=0) + mix("ill", 5, 4) + lab("wide", 5, spread=2)
    run = Transfer(tmp_path, events, events)
    assert run.kinds == dict.fromkeys(["creatinine", "T", "X"], "mixed_units")
    assert "mg/dL and µmol/L: 70% in the lower" in run.flags["creatinine"]["reason"]


def test_a_code_in_two_units_gets_no_factor(tmp_path):
    run = Transfer(tmp_path, lab("creatinine", 1), mix("creatinine", 88.4, 1 / 88.4))
    assert (run.kinds, draft(run)) == ({"creatinine": "mixed_units"}, {})


@pytest.mark.parametrize("settings", [{}, {"fused": False}, {"fall_back_to_code": True}])
def test_the_draft_mends_as_many_tokens_as_the_report_says(tmp_path, settings):
    source = lab("L//hemoglobin", 12) + plain("A//Color", "red") + plain("S//known")
    target = lab("L//hgb", 120) + plain("A//colour", "red") + plain("A//colour", "blue", 9)
    run = Transfer(tmp_path, source, target + plain("N//new"), **settings)
    mine = read_code_map((run.folder / "code_map_draft.csv").rename(tmp_path / "mine.csv"))
    _, after = tokenize_folder(run.folder, run.learned, Compute(), mine)
    assert len(mine.rules) == 2
    assert run.json["unknown_tokens_by_remedy"] == {
        "firm_rules": run.summary.unknown_tokens - after.unknown_tokens,
        "doubtful_rules": 0,
        "extending": after.unknown_tokens,
    }
    assert json.loads((run.folder / "transfer_report.json").read_text())["code_map"] == "mine.csv"
    assert "<code>mine.csv</code> was applied" in (run.folder / "transfer_report.html").read_text()


def test_the_report_says_how_many_codes_it_did_not_match(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "MOST_MATCHED", 1)
    run = Transfer(tmp_path, plain("A//x_ray") + plain("A//ct"), plain("A//CT") + plain("A//X-ray"))
    assert rules(run, True) == {"A//CT": "A//ct"}
    assert "rarest 1 were not matched" in run.json["skipped"][0]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_is_searched_by_keyboard_and_its_lines_can_be_pasted(tmp_path, width):
    from tests.assets.browser import opened

    source = lab("L//hemoglobin", 12) + lab("L//glucose", 99)
    source += [event for n in range(150) for event in plain(f"D//drug_{n}", subjects=10)]
    target = lab("L//hgb", 12) + lab("L//bedside_glucose", 99) + plain("<b>" + "new" * 40)
    run = Transfer(tmp_path, source, target)
    with opened(run.folder / "transfer_report.html", width) as page:
        page.get_by_role("searchbox", name="source codes never seen").press_sequentially("g_149")
        assert page.locator("#unseen-list li:visible").all_inner_texts() == ["D//drug_149"]
        page.locator("summary").press("Enter")
        apply, lines, extend = (
            page.inner_text(f"#{name}") for name in ("apply", "doubtful-lines", "extend")
        )
    if width < 1280:
        return
    copy, tokenize = map(shlex.split, apply.split("\n\n"))
    (tmp_path / copy[-1]).write_bytes((tmp_path / copy[-2]).read_bytes() + lines.encode())
    assert "(40 unknown)" in pages.run(tokenize, tmp_path)
    (tmp_path / "tokenloom.yaml").write_text(extend)
    pages.run(["tokenloom", "run"], tmp_path)
    extended = tmp_path / "out/timelines/here@base_here/transfer_report.json"
    assert json.loads(extended.read_text())["unknown_tokens"] == 0
