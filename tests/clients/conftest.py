import pytest

import needs


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright holds an event loop, beside which `asyncio.run` fails."""
    from playwright.sync_api import sync_playwright

    chromium = needs.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test if its script throws, or if it asks for anything beyond files and loopback."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    local = ("file:", "data:", "http://127.0.0.1:")
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
    yield page
    page.close()
    assert problems == []
