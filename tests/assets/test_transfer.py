import json
import shutil

import dagster as dg
import pytest
import yaml
from cocoa.tokenizer import Tokenizer as Cocoa
from tokenloom.assets.launch import open_instance

from tests.assets.runs import recorded, run
from tests.project.hospitals import stale, write_project
from tokenloom import Project, TokenloomError
from tokenloom.demo.project import write_demo
from tokenloom.support.errors import TokenloomWarning

pytestmark = pytest.mark.slow

PAIR = "hillcrest@lakeside"
REPORT = f"transfer_report[{PAIR}]"
CREATININE = "LAB-RES//creatinine"
RENAMED = {
    "LAB-RES//haemoglobin": "LAB-RES//hemoglobin",
    "MED-INT//paracetamol": "MED-INT//acetaminophen",
    "MED-CTS//noradrenaline": "MED-CTS//norepinephrine",
}


def edited(folder, code_map=None, **transfer):
    path = folder / "tokenloom.yaml"
    file = yaml.safe_load(path.read_bytes())
    file["datasets"].pop("lakeside_patients", None)
    file["datasets"]["hillcrest"]["code_map"] = code_map
    lakeside = file["tokenizers"]["lakeside"] | {"transfer": transfer}
    path.write_text(yaml.safe_dump(file | {"tokenizers": {"lakeside": lakeside}, "corpora": {}}))
    return Project.load(folder)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    write_demo(folder := tmp_path_factory.mktemp("demo"))
    run(edited(folder))
    return Project.load(folder)


@pytest.fixture
def copy(demo, tmp_path):
    ignore = shutil.ignore_patterns(".tokenloom")
    return shutil.copytree(demo.folder, tmp_path / "demo", ignore=ignore)


def flags(project, dataset="hillcrest"):
    query = f"SELECT code, flag FROM transfer WHERE dataset = '{dataset}' AND flag IS NOT NULL"
    return dict(project.sql(query).rows())


def checks(project, pair=PAIR):
    """The status of the latest run, and the checks of the pair's report in it by name."""
    with open_instance(project.folder) as instance:
        (latest,) = instance.get_runs(limit=1)
        logs = instance.all_logs(latest.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    found = [log.dagster_event.event_specific_data for log in logs]
    found = [c for c in found if (c.asset_key.path, c.partition) == (["transfer_report"], pair)]
    return latest.status.value, {c.check_name: c.passed or c.severity.value for c in found}


def test_the_report_finds_the_planted_differences_and_nothing_else(demo):
    report = json.loads((demo.output / "timelines" / PAIR / "transfer_report.json").read_bytes())
    reasons = {flag["code"]: flag["reason"] for flag in report["flagged"]}
    assert set(reasons) == set(flags(demo)) == {CREATININE, *RENAMED}
    assert "88.4" in reasons[CREATININE]
    assert flags(demo, "lakeside") == {}
    query = "SELECT avg((token = 0)::INTEGER) FROM tokens WHERE dataset = 'hillcrest'"
    assert report["unknown_rate"] == pytest.approx(demo.sql(query).item())
    events = "SELECT dataset, code, count(*) FROM events GROUP BY ALL"
    assert demo.sql(f"{events} EXCEPT SELECT dataset, code, events FROM transfer").is_empty()


def test_dagster_has_the_summary_and_each_pair_s_checks_but_no_subject(copy):
    shutil.rmtree(copy / "out/timelines")
    demo = Project.load(copy)
    demo.run()
    assert checks(demo) == ("SUCCESS", {"unknown_rate": "WARN", "flagged_codes": "WARN"})
    own = checks(demo, "lakeside@lakeside")
    assert own == ("SUCCESS", {"unknown_rate": True, "flagged_codes": True})
    with open_instance(demo.folder) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("transfer_report"))
    assert "creatinine" in event.asset_materialization.metadata["summary"].value
    history = recorded(demo)
    subjects = demo.sql("SELECT subject_id FROM subject_splits")["subject_id"]
    assert [subject for subject in subjects if subject in history] == []


def test_fail_fails_every_run_until_a_map_mends_the_data(copy):
    project = edited(copy, fail=True)
    assert stale(project) == {
        REPORT: ["settings changed"],
        "transfer_report[lakeside@lakeside]": ["settings changed"],
    }
    for _ in range(2):
        with pytest.raises(TokenloomError, match=r"transfer_report\.html") as raised:
            project.run()
        assert raised.value.summary.failed == [REPORT]
        assert any(CREATININE in line for line in raised.value.summary.flagged[REPORT])
        assert CREATININE in flags(project)
        assert stale(project) == {}
    assert checks(project) == ("FAILURE", {"unknown_rate": "ERROR", "flagged_codes": "ERROR"})
    assert run(project, "lakeside").failed == []

    rules = [f"{code},{new},," for code, new in RENAMED.items()] + [f"{CREATININE},,{1 / 88.4},"]
    (copy / "map.csv").write_text("\n".join(["code,new_code,scale,offset", *rules]))
    mended = edited(copy, "map.csv", fail=True)
    assert mended.run().counts[REPORT]["unknown_rate"] < 0.001
    assert flags(mended) == {}
    assert checks(mended) == ("SUCCESS", {"unknown_rate": True, "flagged_codes": True})
    draft = (mended.output / "timelines" / PAIR / "code_map_draft.csv").read_text("utf-8-sig")
    assert all(code in draft for code in [CREATININE, *RENAMED])


def test_wider_thresholds_pass_the_checks(copy):
    project = edited(copy, fail=True, max_unknown_rate=0.5, max_flagged=4)
    assert REPORT in project.run("hillcrest").built
    assert checks(project) == ("SUCCESS", {"unknown_rate": True, "flagged_codes": True})


def test_a_damaged_report_leaves_the_timelines_in_view(copy):
    (copy / "out/timelines" / PAIR / "transfer_codes.parquet").write_bytes(b"other")
    query = (
        "SELECT (SELECT count(DISTINCT dataset) FROM {}), (SELECT count(DISTINCT dataset) FROM {})"
    )
    with pytest.warns(TokenloomWarning, match="transfer_report.* is left out"):
        assert Project.load(copy).sql(query.format("transfer", "tokens")).row(0) == (1, 2)


def test_cocoa_s_file_is_applied_reported_on_and_extended(demo, tmp_path):
    for name in ("lakeside", "hillcrest"):
        shutil.copytree(demo.output / "datasets" / name, tmp_path / "data" / name)
    theirs = Cocoa(None, tmp_path / "data/lakeside")
    theirs.save_all()
    tokenizers = {
        "theirs": {"frozen": "data/lakeside/tokenizer.yaml", "apply_to": ["hillcrest"]},
        "wider": {"extends": "theirs", "train_on": ["hillcrest"]},
    }
    project = write_project(tmp_path, ["hillcrest"], tokenizers=tokenizers)
    flagged = run(project).flagged
    assert any(CREATININE in line for line in flagged["transfer_report[hillcrest@theirs]"])
    lookup = project.sql("SELECT word, token FROM lookup WHERE tokenizer = 'theirs'")
    assert dict(lookup.rows()) == dict(theirs.lookup.select("to_tokenize", "token").rows())
    binned = project.sql("SELECT DISTINCT code FROM bins WHERE tokenizer = 'theirs'")
    assert set(binned["code"]) == set(theirs.bins["code"])
    # New words mend the names, but the unit still differs.
    (line,) = flagged["transfer_report[hillcrest@wider]"]
    assert CREATININE in line
