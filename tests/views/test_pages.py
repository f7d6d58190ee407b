"""The timeline and document pages, in a browser."""

from datetime import timedelta

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.assets.browser import opened, press
from tests.docs.pages import run
from tests.events.tiny import after, event, write
from tests.project.hospitals import build, write_project
from tests.project.notes import write_notes
from tokenloom import Tokenizer
from tokenloom.project.showing import find_document, find_folder_timeline, find_timeline
from tokenloom.views.show.document_page import document_page
from tokenloom.views.show.timeline_page import timeline_page

pytestmark = pytest.mark.slow

LAPTOP, PHONE = 1366, 375
HOSTILE = '</script><img src="http://127.0.0.1/x" onerror="alert(1)"><!--'
# Model-written. The first line opens with a drug's Latin name, and has two more side by side.
HEBREW = "Aspirin ניתן בבוקר עם Plavix. Heparin הופסק אתמול בערב. החולה יציב.\nSeen by כהן today."
ARABIC = "أعطي المريض Aspirin صباحا. حالته مستقرة."
# The left edge of some text, within the first element that a selector finds.
WHERE = """([selector, wanted]) => {
    const walker = document.createTreeWalker(document.querySelector(selector), 4);
    while (walker.nextNode()) {
        const at = walker.currentNode.data.indexOf(wanted), range = new Range();
        if (at < 0) continue;
        range.setStart(walker.currentNode, at);
        range.setEnd(walker.currentNode, at + wanted.length);
        return range.getBoundingClientRect().left;
    }
}"""


def saved(folder, html):
    (folder / "page.html").write_text(html, "utf-8")
    return folder / "page.html"


def cells(row):
    return row.locator("td").all_text_contents()


@pytest.fixture(scope="module")
def clif(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clif")
    run(["tokenloom", "collate", "-c", "clif", "-r", f"{shared}/data/clif_demo/raw", "-p."], folder)
    Tokenizer(processed_data_home=folder).save_all()
    return folder


def read_stay(clif, subject):
    """Read a stay's events, on their wall clock, and its tokens, without the views."""
    own = pl.col("subject_id") == subject
    events = pl.read_parquet(clif / "meds.parquet").filter(own).sort("time")
    tokens = pl.read_parquet(clif / "tokens_times.parquet").filter(own).explode("tokens", "times")
    return events, tokens


@pytest.mark.parametrize(("subject", "width"), [("28258130", LAPTOP), ("22987108", PHONE)])
def test_a_long_stay_has_its_last_hemoglobin_and_its_last_hour(clif, tmp_path, subject, width):
    events, tokens = read_stay(clif, subject)
    last = events.filter(code="LAB-RES//hemoglobin").drop_nulls("numeric_value").row(-1, named=True)
    breaks = Tokenizer.load(clif / "tokenizer.yaml").bins.filter(code=last["code"]).row(0)[1:]
    low = max((each for each in breaks if each <= last["numeric_value"]), default=None)
    high = min(each for each in breaks if each > last["numeric_value"])
    bounds = f"{low:g} to < {high:g}" if low else f"< {high:g}"
    html = timeline_page(find_folder_timeline(clif, subject, None))

    with opened(saved(tmp_path, html), width) as page:
        assert page.locator("#tokens tr").count() == len(tokens) > 9000
        page.get_by_label("Find a code").fill("res hemoglobin")
        press(page, "hemoglobin")
        latest = page.locator(".latest button").first
        value = f"{last['numeric_value']:g}"
        expect(latest).to_have_text(f"{last['time']:%Y-%m-%d %H:%M} · {value} · bin {bounds}")
        latest.click()
        chosen = page.locator("tr.chosen")
        expect(chosen).to_be_in_viewport()
        assert cells(chosen)[2:4] == [value, bounds]

        press(page, "Last hour")
        hour = tokens.filter(pl.col("times") > pl.col("times").max() - timedelta(hours=1))
        expect(page.locator("#period")).to_contain_text(f": {len(hour)} token")
        page.get_by_label("All tokens").scroll_into_view_if_needed()
        expect(chosen).to_be_in_viewport()
        assert cells(chosen)[4] == str(len(tokens) - len(hour))


def test_a_death_is_found_by_its_link_by_search_and_by_scrolling(clif, tmp_path):
    events, _ = read_stay(clif, "22987108")
    died = events.filter(pl.col("code").str.starts_with("DSCG//expired"))["time"].item()
    html = timeline_page(find_folder_timeline(clif, "22987108", None))
    with opened(saved(tmp_path, html), LAPTOP) as page:
        row = page.locator("tr", has_text="DSCG//expired")
        expect(row).not_to_be_in_viewport()
        press(page, f"Death recorded on {died:%Y-%m-%d %H:%M}")
        expect(row).to_be_in_viewport()

        page.reload()
        assert page.evaluate("find('DSCG//expired')")
        assert "DSCG//expired" in page.evaluate("getSelection().anchorNode.data")

        page.reload()
        page.get_by_label("All tokens").press("End")
        expect(page.locator("#tokens tr").last).to_be_in_viewport()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    events = [event("LAB//k", after(hours=hours), hours) for hours in (0, 1, 30, 24 * 400)]
    events += [event(code) for code in ("P//START//1", "P//END//1", "P//START//2")]
    events += [event("MEDS_BIRTH", after(days=-20000)), event("SEX", None, subject="timeless")]
    events += [event(f"{HOSTILE}//{HOSTILE}", value=7.5, text=HOSTILE, subject="b")]
    (folder / "data").mkdir()
    write(folder / "data/a", events, {"a": "train", "b": "held_out", "timeless": "held_out"})
    described = {"P//START//1": "Scan", "P//END//1": "Scan", "P//START//2": "Line"}
    described |= {"LAB//k": "Potassium", f"{HOSTILE}//{HOSTILE}": HOSTILE}
    table = pl.DataFrame({"code": list(described), "description": list(described.values())})
    table.write_parquet(folder / "data/a/code_descriptions.parquet")
    notes = {"he": HEBREW, "ar": ARABIC, "bad": f"{HOSTILE} ok"}
    times = ["2024-01-10 12:30", None, "2024-01-10 12:00"]
    write_notes(folder / "notes.jsonl", notes, who=["a", "a", "b"], at=times)
    config = {"cleaning_profile": "cooperative", "subword": {"source": "core_bpe_en"}}
    corpus = {"source": "notes.jsonl", "dataset": "a", "subject_column": "who", "time_column": "at"}
    task = {"outcome_tokens": ["EOS"], "threshold": {"first_occurrence": "P//END//1"}}
    made = write_project(
        folder,
        corpora={"n": corpus | {"config": config}},
        tokenizers={"a": {"train_on": "a", "notes": {"corpora": ["n"]}}},
        tasks={"soon": {"config": task}},
    )
    build(made)
    return made


def timeline_of(project, subject, folder):
    timeline = find_timeline(project._pipeline.config, subject, None, None)
    return saved(folder, timeline_page(timeline))


def test_any_day_hour_and_code_is_reached_by_keyboard(project, tmp_path):
    with opened(timeline_of(project, "a", tmp_path), LAPTOP) as page:
        period = page.locator("#period")
        expect(period).to_contain_text("2024-01-10 12:00 to 2025-02-13 12:00")  # and no birth
        for name in ("START//1 Scan", "END//1 Scan", "Line", "soon", "n"):
            expect(page.get_by_role("button", name=name, exact=True)).to_be_visible()
        expect(page.locator("tr.prediction")).to_contain_text("Prediction for soon EOS: yes")

        page.get_by_role("button", name="Potassium").press("Enter")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert cells(page.locator("tr.chosen"))[2] == "9600"

        page.get_by_label("Day", exact=True).fill("2024-01-11")
        expect(period).to_have_text("2024-01-11 00:00 to 2024-01-12 00:00: 1 token")
        page.get_by_label("Hour", exact=True).select_option("18:00")
        expect(period).to_have_text("2024-01-11 18:00 to 2024-01-11 19:00: 1 token")
        page.locator("#overview").press("ArrowLeft")  # past the empty hours
        expect(period).to_have_text("2024-01-10 13:00 to 2024-01-10 14:00: 1 token")
        page.keyboard.press("Home")
        page.mouse.move(20, middle := page.locator("#overview").bounding_box()["y"] + 20)
        page.mouse.down()
        page.mouse.move(200, middle)
        page.mouse.up()
        expect(period).to_contain_text("2024-01-10 12:00 to 2024-0")

        note = ["td.text", "Aspirin"], ["td.text", "בבוקר"], ["td.text", "החולה"]
        page.locator("td.text").scroll_into_view_if_needed()
        lefts = [page.evaluate(WHERE, each) for each in note]
        assert lefts == sorted(lefts, reverse=True)


def test_an_unknown_token_has_its_event_and_users_text_stays_text(project, tmp_path):
    with opened(timeline_of(project, "b", tmp_path), PHONE) as page:
        page.locator(".code > button").last.click()
        expect(page.locator(".followed code")).to_have_text(f"{HOSTILE}//{HOSTILE}")
        word, value = cells(page.locator("tr.unknown"))[1:3]
        assert (word, value) == (f"UNK {HOSTILE}//{HOSTILE} · {HOSTILE}", f"7.5 {HOSTILE}")
        assert page.locator("img").count() == 0
        page.goto(timeline_of(project, "timeless", tmp_path).as_uri())
        expect(page.locator("#tokens")).to_contain_text("UNK SEX")


def test_a_document_is_in_reading_order_and_shows_its_subwords(project, tmp_path):
    def visit(name):
        html = document_page(find_document(project._pipeline.config, name, "n"))
        return saved(tmp_path, html)

    def lefts(line):
        pieces = page.locator("#text > div").nth(line).locator("[title^=word]")
        return pieces.evaluate_all(
            """pieces => [...Map.groupBy(pieces, each => each.title.split("\\n")[0]).values()]
                .map(word => word[0]).filter(each => /\\p{L}/u.test(each.textContent))
                .map(each => each.getBoundingClientRect().left)"""
        )

    with opened(visit("he"), LAPTOP) as page:
        assert page.locator("#text").text_content().strip() == HEBREW
        assert len(hebrew := lefts(0)) == 11 and hebrew == sorted(hebrew, reverse=True)
        assert len(english := lefts(1)) == 4 and english == sorted(english)
        sentences = page.locator("#text [data-number]")
        assert [each.split()[0] for each in sentences.all_text_contents()] == [
            *("Aspirin", "Heparin", "החולה", "Seen")
        ]
        # A sentence's number takes up room on the right of its first word.
        box = sentences.nth(1).bounding_box()
        pieces = [each.bounding_box() for each in sentences.nth(1).locator("[title]").all()]
        assert box["x"] + box["width"] > max(each["x"] + each["width"] for each in pieces) + 10

        letters = page.locator("#text [style]")
        assert letters.first.get_attribute("style") in ("--dashes:2", "--dashes:3")
        assert letters.nth(1).get_attribute("class") != letters.nth(2).get_attribute("class")

        page.keyboard.press("Tab")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("output")).to_contain_text("Aspirin")

        page.goto(visit("ar").as_uri())
        assert len(arabic := lefts(0)) == 6 and arabic == sorted(arabic, reverse=True)
        page.set_viewport_size({"width": PHONE, "height": 700})
        page.goto(visit("bad").as_uri())
        expect(page.locator("#text")).to_have_text(f"{HOSTILE} ok")
