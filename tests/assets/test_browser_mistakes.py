import pytest
from playwright.sync_api import expect

from tests.assets.browser import browsing, press, see
from tests.project.hospitals import write_project

pytestmark = pytest.mark.slow


def test_the_ui_explains_a_bad_project_file_and_a_broken_dataset_in_a_backfill(tmp_path):
    write_project(tmp_path, ["north"])
    with browsing(tmp_path) as page:
        page.goto("/asset-groups")
        see(page, "datasets")
        (tmp_path / "tokenloom.yaml").write_text("datasetz: {}\n")
        press(page, "Reload definitions")
        see(page, "project_file_has_a_mistake")
        page.goto("/assets/project_file_has_a_mistake")
        see(page, "datasetz")
        expect(page.get_by_text("Stack Trace")).to_have_count(0)

        project = write_project(tmp_path, ["north", "added"])
        (tmp_path / "data/added/meds.parquet").write_text("not Parquet")
        page.goto("/asset-groups")
        press(page, "Reload definitions")
        see(page, "tokenizers")

        page.goto("/locations/tokenloom/jobs/ingest_dataset")
        press(page, "Materialize all")
        page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
        press(page, "Launch backfill")
        see(page, "Created backfill")
        page.goto("/assets/meds?view=partitions&partition=added")
        see(page, "Failed (1)")
        see(page, "Materialized (1)")
        page.reload()  # the counts refresh by themselves, but not the link to the run
        run = page.locator("a[href^='/runs/']").first.get_attribute("href")
        page.goto(run.partition("?")[0] + "?logs=type%3ASTEP_FAILURE")
        see(page, "data/added/meds.parquet")
    assert (project.output / "datasets/north/meds.parquet").exists()
