"""The workflows of the web UI in Chromium, inside the frame of the demo's Airflow, on a desktop and on a phone."""

import csv
import re
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count

import pytest
import yaml
from harness import PlantHarness, require_executable
from icalendar import Calendar
from plant_browser import VIEWPORTS, PlantBrowser
from playwright.sync_api import expect, sync_playwright

from mfg_ops.config import load_config
from mfg_ops.embedded import EmbeddedServices, StateDirectory
from mfg_ops.embedded.airflow import ADMIN_USERNAME, VIEWER_USERNAME
from mfg_ops.enums import DagName
from mfg_ops.steps.plan import get_dag_id

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("demo")]

TIMEOUT_MILLISECONDS = 60_000
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Units that are critical in the demo. The tests of each device change only their own.
CRITICAL_UNITS = {"desktop": "AHU-01", "phone": "AHU-02"}
# Identifiers of the store and options of the command line, which the pages must not show.
JARGON_PATTERN = re.compile(r"\b(watch|pull|ack|delivered|taken back|\d+ moved|night)\b|--force|--at\b", re.IGNORECASE)
HEADLINE_PATTERNS = {
    "moulding_defects": r"Finds [\d.]+ of 100 defects, with [\d.]+ false alarms? per 1,000 parts\.",
    "plate_faults": r"Assigns [\d.]+ of 100 parts to the correct one of \d classes\.",
    "cement_strength": r"Predicts strength_28d_mpa with an average error of [\d.]+, and \d+ of 100 lab results",
    "compressor": r"Detects a lasting shift of [\d.]+ standard deviations",
    "air_filters": r"Forecasts the days until a filter is due with an average error of [\d.]+ days\.",
}


@pytest.fixture(scope="module")
def plant(demo):
    """The demo's plant, with its DAGs paused so that no scheduled run changes it."""
    config_path = demo.plant_directory / "plant.yaml"
    home = StateDirectory(demo.plant_directory / ".mfg-ops")
    with EmbeddedServices(load_config(config_path), config_path, home) as services:
        client = services.airflow.create_client()
        for dag_name in DagName:
            client.send_request("PATCH", f"/api/v2/dags/{get_dag_id(dag_name)}", is_paused=True)
        yield PlantHarness(demo.plant_directory, services)


@pytest.fixture(scope="module")
def open_browser(plant):
    """A context manager that yields a new anonymous `PlantBrowser`. It has the login for MLflow."""
    mlflow = plant.services.mlflow
    credentials = {"origin": f"http://{mlflow.address}", "username": "admin", "password": mlflow.get_password()}
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=require_executable("chromium"), args=CHROMIUM_ARGUMENTS)

        @contextmanager
        def open_context(username, device):
            base_url = f"http://{plant.services.airflow.address}"
            options = {"base_url": base_url, "viewport": VIEWPORTS[device], "http_credentials": credentials}
            with chromium.new_context(**options) as context:
                context.set_default_timeout(TIMEOUT_MILLISECONDS)
                yield PlantBrowser(context.new_page(), username, device)

        yield open_context


@pytest.fixture(scope="module")
def get_browser(plant, open_browser):
    """A function that returns the browser of a user. Each logs in once, because Airflow's UI loads slowly."""
    with ExitStack() as stack:

        @cache
        def log_in(username):
            browser = stack.enter_context(open_browser(username, "desktop"))
            browser.page.goto("/")
            browser.log_in(plant.services.airflow.get_password(username))
            browser.page.get_by_role("link", name="Plant").click()
            browser.page.frame_locator("iframe").get_by_role("navigation").wait_for()
            return browser

        def get_resized_browser(username, device):
            browser = log_in(username)
            browser.select_device(device)
            if not browser.frame.get_by_role("navigation").count():  # A failed test can leave an error page.
                browser.frame.goto(f"http://{plant.services.airflow.address}/plant/")
            return browser

        yield get_resized_browser


@pytest.fixture(params=VIEWPORTS)
def device(request):
    return request.param


@pytest.fixture
def admin(get_browser, device):
    return get_browser(ADMIN_USERNAME, device)


@pytest.fixture
def viewer(get_browser, device):
    return get_browser(VIEWER_USERNAME, device)


@pytest.fixture(params=[ADMIN_USERNAME, VIEWER_USERNAME])
def reader(request, get_browser, device):
    return get_browser(request.param, device)


@pytest.fixture(scope="module")
def train_challenger(plant):
    """A function that trains a new version of the model `compressor`, and returns the champion and that version."""
    rates = count(0.011, 0.001)

    def train_version():
        config = yaml.safe_load(plant.config_path.read_text())
        config["models"]["compressor"] |= {"false_alarm_rate": round(next(rates), 3), "promotion": "review"}
        plant.config_path.write_text(yaml.safe_dump(config, sort_keys=False))
        plant.run_cli("run", "--only", "compressor")
        return get_compressor_aliases(plant)

    return train_version


def get_compressor_aliases(plant):
    (aliases,) = plant.query_store(
        """SELECT champions.version, challengers.version FROM champions JOIN challengers USING (model)
           WHERE model = 'compressor'"""
    )
    return aliases


def count_operator_actions(plant, unit, action):
    query = "SELECT count(*) FROM operator_actions WHERE unit = %s AND action = %s"
    return plant.query_store(query, unit, action)[0][0]


def check_page(browser, name):
    browser.check_layout(name)
    assert JARGON_PATTERN.findall(browser.frame.locator("body").text_content()) == []


def download_file(browser, link_name):
    with browser.page.expect_download() as download:
        browser.frame.get_by_role("link", name=link_name).click()
    return download.value.path().read_text(encoding="utf-8-sig")


def get_calendar_dates(browser, unit):
    """Return the date of each calendar event of `unit`, by its UID."""
    events = Calendar.from_ical(browser.page.request.get("/plant/plan/calendar.ics").text()).events
    return {event["uid"]: event["dtstart"].dt for event in events if unit in event["summary"]}


def test_overview_shows_due_filters_with_alert_state(reader):
    reader.open_page("Overview")
    check_page(reader, "overview")
    row = reader.frame.locator("tr", has_text="AHU-03")
    expect(row.locator(".badge", has_text=re.compile("critical|warning"))).to_be_visible()
    expect(row.get_by_text(re.compile("(?<!no )notification sent"))).to_be_visible()


def test_models_lead_with_headline(viewer):
    viewer.open_page("Models")
    check_page(viewer, "models")
    for name, pattern in HEADLINE_PATTERNS.items():
        viewer.open_page("Models", name)
        check_page(viewer, f"model-{name}")
        expect(viewer.frame.locator(".verdict > :first-child")).to_have_text(re.compile(pattern))


def test_page_explains_missing_actions_to_viewer(viewer):
    for section, *link_names in (["Alerts"], ["Filters", "AHU-03"], ["Models", "plate_faults"]):
        viewer.open_page(section, *link_names)
        check_page(viewer, f"read-only-{section.lower()}")
        expect(viewer.frame.get_by_text("logged in as viewer, with read-only access")).to_be_visible()
        expect(viewer.frame.locator("form[method=post]")).to_have_count(0)


def test_data_page_lists_imputed_cells(plant, reader):
    ((key, column, value, lower, upper),) = plant.query_store(
        """SELECT key, "column", value::float, lower, upper FROM filled_cells
           WHERE table_name = 'cement_lab' AND lower < upper ORDER BY key LIMIT 1"""
    )
    reader.open_page("Data", "cement_lab")
    check_page(reader, "table")
    section = reader.frame.locator("#imputed-cells")
    section.get_by_label("Key").fill(key)
    section.get_by_label("Column").select_option(column)
    reader.submit_form("Search")
    expect(section.get_by_role("rowheader")).to_have_text([key])
    text = " ".join(section.locator("td.numeric").all_inner_texts()).replace(",", "")
    shown_numbers = [float(number) for number in re.findall(r"-?[\d.]+", text)]
    assert shown_numbers == pytest.approx([value, lower, upper], abs=(upper - lower) / 10)


def test_failed_sync_is_shown_as_failed(plant, admin):
    plant.query_source("ALTER TABLE plate_inspections RENAME TO renamed")
    try:
        plant.run_cli("run", "--only", "plate_inspections", expected_exit_code=1)
    finally:
        plant.query_source("ALTER TABLE renamed RENAME TO plate_inspections")
    admin.open_page("Data")
    check_page(admin, "data-failed")
    row = admin.frame.locator("tr", has_text="plate_inspections")
    expect(row).to_contain_text("failed")
    expect(row).not_to_contain_text("0 new")
    admin.open_page("Data", "plate_inspections")
    check_page(admin, "table-failed")
    expect(admin.frame.get_by_text("The last sync failed")).to_be_visible()
    admin.open_page("Overview")
    check_page(admin, "overview-failed")
    expect(admin.frame.locator(".tile", has_text="Last nightly run")).to_contain_text("Succeeded")
    expect(admin.frame.locator("#partial p").first).to_contain_text("failed Sync plate_inspections")


def test_silence_is_listed_and_ended(admin, viewer):
    unit = "AHU-12"  # It has no alert.
    admin.open_page("Filters", unit)
    expect(admin.frame.get_by_role("button")).to_have_text(["Silence", "Record a replacement"])
    admin.submit_form("Silence", reason="<b>shutdown</b>")
    expect(admin.flash_message).to_contain_text(f"{unit} is silenced until")
    expect(admin.frame.get_by_role("button")).to_have_text(["End the silence", "Record a replacement"])

    viewer.open_page("Filters")
    check_page(viewer, "filters")
    expect(viewer.frame.locator("tr", has_text=unit).get_by_text("silenced until")).to_be_visible()

    admin.open_page("Alerts")
    check_page(admin, "alerts")
    silences = admin.frame.locator("#silences")
    expect(silences).to_contain_text(re.compile(rf"{unit}.*set by admin.*<b>shutdown</b>", re.DOTALL))
    admin.submit_form("End the silence")
    expect(silences).to_contain_text("Nothing is silenced")


def test_replacement_is_recorded_once_and_undone(plant, admin):
    unit = CRITICAL_UNITS[admin.device]
    admin.open_page("Filters", unit)
    heading = admin.frame.get_by_role("heading", level=1)
    check_page(admin, "unit")
    initial_dates = get_calendar_dates(admin, unit)
    admin.submit_form("Acknowledge")
    expect(admin.frame.get_by_role("button", name="Acknowledge")).to_have_count(0)

    time_input = admin.frame.get_by_label("Time of the replacement")
    time_input.fill("0027-01-05T10:00")
    assert time_input.evaluate("input => input.validity.rangeUnderflow")
    time_input.fill("")
    admin.frame.get_by_role("button", name="Record a replacement").dblclick(delay=30)
    expect(admin.flash_message).to_contain_text(re.compile(f"✓ The replacement of {unit} .* is recorded"))
    expect(heading).not_to_contain_text("critical")
    check_page(admin, "unit-replaced")
    assert count_operator_actions(plant, unit, "replaced") == 1
    updated_dates = get_calendar_dates(admin, unit)
    assert updated_dates.keys() == initial_dates.keys()
    assert min(updated_dates.values()) > max(initial_dates.values())

    admin.submit_form("Undo the replacement")
    expect(heading).to_contain_text("critical")
    expect(admin.frame.get_by_role("button")).to_have_text(["Silence", "Record a replacement"])


def test_version_is_rejected_promoted_and_rolled_back(plant, admin, train_challenger):
    champion, challenger = train_challenger()
    admin.open_page("Models", "compressor")
    check_page(admin, "challenger")
    reason_input = admin.frame.locator("#challenger").get_by_label("Reason")
    reason_input.fill("reject")
    reason_input.evaluate("input => { wasSubmitted = false; input.form.onsubmit = () => { wasSubmitted = true } }")
    reason_input.press("Enter")
    assert admin.frame.evaluate("window.wasSubmitted") is False
    admin.submit_form("Reject", reason="too sensitive")
    assert get_compressor_aliases(plant) == (champion, None)

    def promote_again():
        admin.click_and_wait(admin.frame.get_by_role("link", name=f"version {challenger}").first)
        expect(admin.frame.get_by_role("heading", name=f"Model card of version {challenger}")).to_be_visible()
        admin.submit_form("Promote", reason="checked")
        expect(admin.flash_message).to_contain_text(f"Version {challenger} of compressor is now the champion")

    promote_again()
    admin.submit_form(f"Roll back to version {champion}", reason="false alarms")
    assert get_compressor_aliases(plant) == (champion, None)
    check_page(admin, "rolled-back")
    promote_again()
    assert get_compressor_aliases(plant) == (challenger, None)


def test_mlflow_link_opens_model_training_view(admin):
    admin.open_page("Models", "plate_faults")
    with admin.page.context.expect_page() as new_tab:
        admin.frame.get_by_role("link", name="Open in MLflow").click()
    with new_tab.value as mlflow_page:
        mlflow_page.set_viewport_size(VIEWPORTS["desktop"])
        expect(mlflow_page.get_by_role("heading", name="Version 1")).to_be_visible()
        # Only the model-training view has this entry in its navigation.
        expect(mlflow_page.get_by_role("link", name="Model registry")).to_be_visible()


def test_flagged_parts_are_filtered_and_downloaded(plant, reader):
    reader.open_page("Overview")
    reader.click_and_wait(reader.frame.locator("#flagged").get_by_role("link", name="moulding_defects"))
    check_page(reader, "predictions")
    expect(reader.frame.get_by_label("Model")).to_have_value("moulding_defects")
    reader.frame.get_by_label("From").fill("")
    reader.frame.get_by_label("Result").select_option("flagged")
    reader.submit_form("Show")
    flagged_keys = plant.query_store(
        "SELECT key FROM predictions WHERE model = 'moulding_defects' AND is_current AND flagged ORDER BY time DESC"
    )
    newest_row = reader.frame.locator("tr", has=reader.frame.get_by_role("rowheader", name=flagged_keys[0][0]))
    expect(newest_row.get_by_role("listitem").first).to_be_visible()  # Its first reason.
    assert len(download_file(reader, "Download CSV").splitlines()) == 1 + len(flagged_keys)


def test_plan_is_downloaded_and_opened_for_printing(reader):
    reader.open_page("Plan")
    check_page(reader, "plan")
    units = {row["unit"] for row in csv.DictReader(download_file(reader, "CSV").splitlines())}
    assert "AHU-03" in units
    events = Calendar.from_ical(download_file(reader, "calendar")).events
    assert any("AHU-03" in event["summary"] for event in events)
    with reader.page.context.expect_page() as new_tab:
        reader.frame.get_by_role("link", name="printing").click()
    with new_tab.value as print_page:
        expect(print_page.get_by_role("link", name="AHU-03")).to_be_visible()


def test_forecast_accuracy_opens_from_filters(viewer):
    viewer.open_page("Filters", "Forecast accuracy")
    check_page(viewer, "accuracy")
    expect(viewer.frame.get_by_role("heading", level=1)).to_contain_text("accuracy")


def test_login_returns_to_requested_page(plant, open_browser):
    password = plant.services.airflow.get_password(VIEWER_USERNAME)
    with open_browser(VIEWER_USERNAME, "phone") as browser:
        page = browser.page
        page.goto("/plant/filters/air_filters?unit=AHU-03")
        page.get_by_role("link", name="Log in to Airflow").click()
        browser.log_in(password)
        expect(page.get_by_role("heading", level=1)).to_contain_text("AHU-03")


def test_login_after_expiry_returns_to_page_in_frame(plant, viewer):
    viewer.open_page("Data")
    viewer.page.context.clear_cookies()
    viewer.click_and_wait(viewer.frame.get_by_role("link", name="cement_lab"))
    viewer.check_layout("login")
    viewer.frame.get_by_role("link", name="Log in to Airflow").click()
    viewer.log_in(plant.services.airflow.get_password(VIEWER_USERNAME))
    expect(viewer.frame.get_by_role("heading", level=1)).to_have_text("cement_lab")
