"""Chromium, for the slow tests. It may reach only the address that it is sent to."""

import shutil
from contextlib import contextmanager

WIDTHS = {"desktop": 1280, "phone": 380}
MARKUP = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"


@contextmanager
def opened(address, width=WIDTHS["desktop"]):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800})
        outside, errors = [], []
        page.route(
            lambda url: not url.startswith(address), lambda route: outside.append(route.request.url) or route.abort()
        )
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        yield page
        assert not outside and not errors
        assert page.evaluate("document.documentElement.scrollWidth") <= width
