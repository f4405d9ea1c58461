import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium is on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page logs an error or asks for anything else."""
    faults = []
    with browser.new_context(offline=True) as context:

        def open_page(file, width=1280):
            page = context.new_page()
            page.set_viewport_size({"width": width, "height": 900})
            page.on("pageerror", faults.append)
            page.on("console", lambda said: said.type == "error" and faults.append(said.text))
            page.on(
                "request",
                lambda asked: (
                    asked.url.startswith((file.as_uri(), "data:")) or faults.append(asked)
                ),
            )
            page.goto(file.as_uri())
            return page

        yield open_page
    assert not faults
