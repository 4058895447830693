"""A Chromium tab that shows the web UI inside Airflow's frame."""

import os
from pathlib import Path

from playwright.sync_api import expect

VIEWPORTS = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 360, "height": 740}}
# If this variable names a directory, `check_layout` saves a screenshot of each page there.
SCREENSHOT_VARIABLE = "MFG_OPS_SCREENSHOTS"
# The elements that extend beyond the frame, except inside a container that scrolls horizontally.
FIND_OVERFLOW_SCRIPT = """() => [...document.body.querySelectorAll("*")]
    .filter(element => !element.parentElement.closest(".scrollable"))
    .filter(element => element.getBoundingClientRect().right > document.documentElement.clientWidth + 0.5)
    .map(element => element.outerHTML.slice(0, 100))"""


class PlantBrowser:
    """The Playwright `page` of `username` on `device`, which is a key of `VIEWPORTS`."""

    def __init__(self, page, username, device):
        self.page = page
        self.username = username
        self.device = device

    @property
    def frame(self):
        """The frame in which Airflow embeds the web UI."""
        return self.page.wait_for_selector("iframe").content_frame()

    @property
    def flash_message(self):
        return self.frame.get_by_role("status")

    def select_device(self, device):
        self.device = device
        self.page.set_viewport_size(VIEWPORTS[device])

    def log_in(self, password):
        """Submit Airflow's login form."""
        self.page.fill("input[name=username]", self.username)
        self.page.fill("input[type=password]", password)
        self.page.keyboard.press("Enter")

    def click_and_wait(self, locator):
        """Click a link or a button of the frame, and wait until the next page has loaded with its charts."""
        with self.frame.expect_navigation():
            locator.click()

    def open_page(self, section, *link_names):
        """Click an entry of the navigation, and then the first link with each of `link_names`."""
        self.click_and_wait(self.frame.get_by_role("navigation").get_by_role("link", name=section))
        for name in link_names:
            self.click_and_wait(self.frame.get_by_role("main").get_by_role("link", name=name, exact=True).first)

    def submit_form(self, button_name, reason=None):
        """Submit the first form that has a button with `button_name`."""
        button = self.frame.get_by_role("button", name=button_name)
        form = self.frame.locator("form", has=button).first
        if reason is not None:
            form.get_by_label("Reason").fill(reason)
        self.click_and_wait(button.first)

    def check_layout(self, name):
        """Assert that the page fits the frame's width, shows all of its navigation, and has loaded its charts."""
        frame = self.frame
        frame.wait_for_load_state()
        if directory := os.environ.get(SCREENSHOT_VARIABLE):
            self._save_screenshot(Path(directory, f"{self.device}-{self.username}-{name}.png"))
        expect(frame.get_by_role("navigation").locator("[aria-current]")).to_have_count(1)
        assert frame.evaluate(FIND_OVERFLOW_SCRIPT) == []
        assert frame.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    def _save_screenshot(self, path):
        """Save the whole page. The frame is as high as the viewport, so the viewport is enlarged meanwhile."""
        viewport = VIEWPORTS[self.device]
        height = self.frame.evaluate("document.documentElement.scrollHeight")
        self.page.set_viewport_size(viewport | {"height": height})
        self.page.screenshot(path=path)
        self.page.set_viewport_size(viewport)
