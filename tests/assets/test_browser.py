import polars as pl
import pytest
from playwright.sync_api import expect

from tests.assets.browser import browsing, press, see
from tests.project.hospitals import write_dataset, write_project

pytestmark = pytest.mark.slow


def test_a_partition_is_materialised_from_the_browser_and_shows_its_metadata(tmp_path):
    # A picture names only a code of five subjects. With few bins, it is small enough to be inline.
    subjects = [f"p{number}" for number in range(5)]
    write_dataset(north := tmp_path / "data/north", splits=[(each, "train") for each in subjects])
    event = pl.read_parquet(north / "meds.parquet").drop("subject_id").head(1)
    events = pl.DataFrame({"subject_id": subjects}).join(event, how="cross")
    events.write_parquet(north / "meds.parquet")
    write_project(tmp_path, ["north", "south"], tokenizers={}).run()
    project = write_project(tmp_path, ["north", "south"])
    with browsing(tmp_path) as page:
        page.goto("/asset-groups")
        for group in ("datasets", "tokenizers", "timelines"):
            see(page, group)

        page.goto("/assets/bins?view=partitions&partition=north")
        see(page, "Missing (2)")
        press(page, "Materialize")
        press(page, "Launch 1 run")
        toast = page.get_by_role("region", name="Notifications")
        page.goto(toast.get_by_role("link").first.get_attribute("href"))
        expect(page.get_by_text("Success", exact=True).first).to_be_visible()

        page.goto("/assets/bins?view=partitions&partition=north")
        expect(page.get_by_role("row", name="numeric_codes 1")).to_be_visible()
        see(page, "The cut points between the code's bins.")
        picture = page.get_by_role("img", name="Training values by bin")
        expect(picture).to_have_js_property("naturalWidth", 760)
    assert (project.output / "tokenizers/north/bins.parquet").exists()
    assert not (project.output / "tokenizers/south/bins.parquet").exists()
