import pytest

import needs

PATIENCE = 120_000  # milliseconds; it only ends a test that would otherwise hang


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright holds an event loop, beside which `asyncio.run` fails."""
    from playwright.sync_api import expect, sync_playwright

    chromium = needs.program("chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test if its script throws, or if it asks for anything beyond files and loopback."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: problems.append(error))
    local = ("file:", "data:", "http://127.0.0.1:")
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
    yield page
    page.close()
    assert problems == []
