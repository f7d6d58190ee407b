import json
import os
import re
import shlex
import subprocess
import sysconfig
from importlib import import_module
from pathlib import Path

import pytest

from tokenloom import Project

SCRIPTS = sysconfig.get_path("scripts")
FOLDER = "Zoë's [demo]"

pytestmark = pytest.mark.slow  # each needs the whole demo


def tokenloom(home, *arguments, **variables):
    environment = {**os.environ, "PATH": SCRIPTS + os.pathsep + os.environ["PATH"]}
    environment.pop("UV_RUN_RECURSION_DEPTH", None)
    return subprocess.run(
        [Path(SCRIPTS, "tokenloom"), *arguments],
        cwd=home,
        env=environment | variables,
        capture_output=True,
        encoding="utf-8",
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def first_run(home):
    result = tokenloom(home, "demo", FOLDER)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def shown(first_run):
    return first_run.stdout


def test_the_demo_warns_of_the_two_differences_that_it_plants_and_of_nothing_else(first_run):
    warnings = [line for line in first_run.stderr.splitlines() if line.startswith("Warning")]
    assert [(line.split(": ")[1], sorted(re.findall(r"//(\w+)", line))) for line in warnings] == [
        ("transfer_report[hillcrest@lakeside]", ["creatinine"]),
        ("transfer_report[hillcrest@lakeside]", ["haemoglobin", "noradrenaline", "paracetamol"]),
    ]
    assert all("code map" in line for line in warnings)


def test_the_demo_gives_each_note_once_with_its_results(shown):
    assert re.search(r"^Note: .*Collapsed bins", shown, re.MULTILINE)
    assert shown.count("MEDS ids are integers") == 1


def test_the_demo_says_it_is_generated_and_shows_a_timeline(shown):
    for expected in ["generated", "BOS", "VTL//heart_rate_Q", "percent_unknown"]:
        assert expected in shown


def test_the_demo_shows_a_whole_patient_growing_older_between_stays(home, shown):
    assert re.search(r"AGE//61\n(.*\n)+.*TIME//3mt-6mt\n.*AGE//62\n(.*\n)+.*MEDS_DEATH", shown)
    (command,) = (shlex.split(line) for line in shown.splitlines() if "--dataset lake" in line)
    assert "AGE//62" in tokenloom(home, *command[1:]).stdout


def test_the_demo_s_python_gives_the_items_that_it_counts(home, shown, monkeypatch):
    monkeypatch.chdir(home)
    names = {"tokenloom": import_module("tokenloom")}
    exec(re.search(r"project = .*", shown)[0], names)
    calls = re.findall(r"(project\.\w+_export.*)  # ([\d,]+)", shown)
    assert len(calls) == 2
    assert all(f"{len(eval(call, names)):,}" == count != "0" for call, count in calls)


def test_the_demo_shows_words_and_subwords_beside_their_raw_text(shown):
    assert re.search(r"lakeside_notes: [\d,]+ documents", shown)
    assert re.search(r"\bword\b.*\bAdmission\b.*\b0\b.*\b9\b.*\bAdmission\b", shown)
    assert "SpO2 | 95% | , | T | 37.1" in shown
    assert re.search(r"subwords \(0 unknown, 0.00%\), \d\.\d\d pieces per word", shown)
    assert re.search(r"\bsubword\b.*\bmission\b.*\b2\b.*\b9\b.*\bmission\b", shown)


def test_the_demo_weaves_its_notes_and_show_prints_them(home, shown):
    assert re.search(r"NOTE//:mission\b.*L0001-01.*\bmission\b", shown)
    (command,) = (shlex.split(line) for line in shown.splitlines() if "--tokenizer with" in line)
    lines = tokenloom(home, *command[1:]).stdout
    assert re.search(r"NOTE//START +L0001-01 in lakeside_notes.*\n +\| Admission", lines)


def test_the_demo_shows_the_row_accounting_of_both_hospitals(home, shown):
    for name in ("lakeside", "hillcrest"):
        report = Path(FOLDER, "out/datasets", name, "collation_report.json")
        totals = json.loads((home / report).read_bytes())["totals"]
        assert f"{name}: {totals['rows_read']:,} rows read" in shown
        assert str(report) in shown


def test_the_demo_names_the_flagged_codes_and_points_to_the_page(home, shown):
    page = Path(FOLDER, "out/timelines/hillcrest@lakeside/transfer_report.html")
    assert str(page) in shown.split("open in a browser")[1]
    assert "creatinine" in (home / page).read_text("utf-8")
    assert re.search(r"flags 4 codes\n(  .*\n)*  LAB-RES//creatinine: .*88\.4", shown)
    assert "lakeside@lakeside: the transfer report" not in shown


def test_the_demo_labels_the_outcomes_that_its_events_have_after_a_day(home, shown):
    project = Project.load(home / FOLDER)
    expected = project.sql("""
        SELECT dataset, subject_id, outcome, bool_or(code = outcome AND time_utc >= cut) AS value
        FROM (
            SELECT *, min(time_utc) OVER (PARTITION BY dataset, subject_id) + INTERVAL 1 DAY AS cut
            FROM events WHERE dataset <> 'lakeside_patients'
        ), (VALUES ('DSCG//expired'), ('XFR-IN//icu')) AS outcomes(outcome)
        GROUP BY ALL HAVING bool_or(time_utc > cut) ORDER BY ALL""")
    labels = project.sql("""
        SELECT dataset, subject_id, outcome, value FROM labels
        WHERE task = 'first_day' ORDER BY ALL""")
    assert labels.rows() == expected.rows()
    assert labels.filter("value").select("dataset", "outcome").n_unique() == 4
    assert re.search(r"first_day/lakeside@lakeside: .* never reach the cut", shown)


def test_the_demo_predicts_at_each_high_lactate_before_intensive_care(home, shown):
    project = Project.load(home / FOLDER)
    expected = project.sql("""
        SELECT DISTINCT subject_id, time_utc, coalesce(icu <= time_utc + INTERVAL 24 HOUR, false)
        FROM (
            SELECT *, min(time_utc) FILTER (code = 'XFR-IN//icu') OVER stay AS icu,
                min(time_utc) FILTER (code LIKE 'DSCG//%') OVER stay AS discharge
            FROM events WHERE dataset = 'lakeside' WINDOW stay AS (PARTITION BY subject_id)
        )
        WHERE code = 'LAB-RES//lactate' AND numeric_value >= 2 AND time_utc < least(icu, discharge)
        ORDER BY ALL""")
    labels = project.sql("""
        SELECT subject_id, prediction_time_utc, value FROM labels
        WHERE task = 'high_lactate' ORDER BY ALL""")
    assert labels.rows() == expected.rows()
    assert 0 < labels["value"].mean() < 1
    assert labels["subject_id"].n_unique() < len(labels)
    assert re.search(rf"icu_within_a_day.*\b{labels['subject_id'][0]}\b", shown, re.DOTALL)

    items = project.training_export("lakeside", task="high_lactate", window=32)
    words = project.tokenizer("lakeside")
    for item in items:
        last = item["tokens"][item["times"] == item["prediction_time"]]
        assert any(word.startswith("LAB-RES//lactate") for word in words.decode(last.tolist()))


def test_the_suggested_queries_work_as_printed_and_show_both_differences(home, shown):
    commands = [shlex.split(line) for line in shown.splitlines() if "  tokenloom sql" in line]
    views, codes, creatinine = (
        json.loads(tokenloom(home, *command[1:], "--format", "json").stdout) for command in commands
    )
    assert {"events", "tokens"} <= {row["view"] for row in views}
    assert "MED-INT//paracetamol" in {row["code"] for row in codes}
    at_hillcrest = [row["word"] for row in creatinine if row["dataset"] == "hillcrest"]
    assert at_hillcrest == ["LAB-RES//creatinine_Q9"]


def test_a_second_run_remakes_nothing_and_suggests_uv_under_uv(home, shown):
    timelines = home / FOLDER / "out/timelines/hillcrest@lakeside/tokens_times.parquet"
    before = timelines.stat().st_mtime_ns
    again = tokenloom(home, "demo", FOLDER, UV_RUN_RECURSION_DEPTH="1")
    assert "  uv run tokenloom ui --project" in again.stdout
    assert timelines.stat().st_mtime_ns == before


def test_bad_sql_fails_with_a_message_and_no_output(home, shown):
    result = tokenloom(
        home, "sql", "--project", FOLDER, "--format", "json", "SELECT wrd FROM tokens"
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert '"wrd" not found' in result.stderr
    assert "Traceback" not in result.stderr
