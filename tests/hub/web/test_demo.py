import shutil
from contextlib import contextmanager
from urllib.parse import urlparse

import psutil
import pytest
from gradio_client import Client

from minitf_hub import load
from minitf_hub.generating.sampling import Sampling
from minitf_hub.web.demo import respond, serve

MARKUP = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"


@contextmanager
def served(folder):
    page, address = serve(load(str(folder)), None)
    try:
        yield page, address
    finally:
        page.close()


def test_the_page_translates_on_loopback_only_whatever_the_environment_says(trained, monkeypatch):
    monkeypatch.setenv("GRADIO_SERVER_NAME", "127.0.0.2")
    with served(trained) as (page, address):
        port = urlparse(address).port
        assert {each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port} == {
            "127.0.0.1"
        }
        assert not page.share and not page.analytics_enabled
        client = Client(address, verbose=False, analytics_enabled=False)
        text, picture, table, _ = client.predict("我买书。", "cross 1", 2, 0, 0, 0.95, 64, api_name="/run")
        client.close()
    assert text == "I buy the book."
    assert picture["plot"].startswith("data:image/png") and table["data"][0][0] == "I"


def test_a_language_model_continues_and_a_chat_model_keeps_its_history(pretrained, instructed):
    shown, _, traced = respond(load(str(pretrained)), "We", [], 1, Sampling(max_new_tokens=40))
    assert shown.startswith("We ") and len(traced.steps) == 32
    chat = load(str(instructed))
    history = respond(chat, "We buy tea.", [], 1, Sampling())[1]
    assert respond(chat, "I see tea.", history, 1, Sampling())[0].startswith(
        "You: We buy tea.\n\nModel: We.\n\nYou: I see"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("run", "button"), [("trained", "Translate"), ("pretrained", "Continue")])
def test_in_a_real_browser_markup_stays_text_and_nothing_leaves_the_machine(run, button, request):
    from playwright.sync_api import expect, sync_playwright

    folder = request.getfixturevalue(run)
    with served(folder) as (_, address), sync_playwright() as driver:
        page, outside = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.route(
            lambda url: not url.startswith(address), lambda route: outside.append(route.request.url) or route.abort()
        )
        page.goto(address)
        page.get_by_role("textbox", name="Input").fill(MARKUP)
        page.get_by_role("button", name=button).click()
        expect(page.locator("img[src^='data:image/png']")).to_be_visible(timeout=60_000)
        shown = page.get_by_role("textbox", name="Output").input_value()
        assert shown.startswith(MARKUP if button == "Continue" else load(folder).translate(MARKUP, beams=4)[0].text)
        assert shown
        assert page.title() == "MiniTF" and not page.locator("img[src=x]").count()
        page.screenshot(path="page.png", full_page=True)
        assert not outside
