import shutil
from contextlib import contextmanager
from urllib.parse import urlparse

import psutil
import pytest
from gradio_client import Client

from minitf_hub import load
from minitf_hub.apps.demo import respond, serve
from minitf_hub.inference.sampling import Sampling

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
        text, notes, picture, table, _ = client.predict(
            "书。你明天卖鱼。", "cross 1", 2.5, 0, 0, 0.95, 64, api_name="/run"
        )
        english = client.predict("Hello.", "cross 1", 2, 0, 0, 0.95, 64, api_name="/run")
        assert client.predict(api_name="/clear")[-6:] == ("cross 1", 4, 0, 0, 0.95, 64)
        client.close()
    assert (
        text.endswith(". You sell the fish tomorrow.") and "longest of the 2 parts" in notes and "你明天卖鱼" in notes
    )
    assert english[0] == "Hello." and "wrong way round" in english[1]
    assert "cross 1, head 2" in picture and table["data"][0][0] == "You"


def test_a_language_model_continues_and_a_chat_model_keeps_its_history(pretrained, instructed):
    shown, _, _, traced = respond(load(str(pretrained)), "We", [], 1, Sampling(max_new_tokens=40))
    assert shown.startswith("We ") and len(traced.steps) == 32
    chat = load(str(instructed))
    history = respond(chat, "We buy tea.", [], 1, Sampling()).history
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
        page.get_by_role("textbox", name="Input").fill(MARKUP + "书")
        page.get_by_role("button", name=button).click()
        expect(page.locator(".minitf-heads")).to_be_visible(timeout=60_000)
        shown = page.get_by_role("textbox", name="Output").input_value()
        assert shown.startswith(MARKUP if button == "Continue" else "<script>")
        assert page.title() == "MiniTF" and not page.locator("img[src=x]").count()
        page.screenshot(path="page.png", full_page=True)
        assert not outside


@pytest.mark.parametrize(
    ("run", "heading", "expected"),
    [("pretrained", "continue a text", "We buy "), ("instructed", "Chat with", "You: We buy tea.\n\nModel: We.")],
)
def test_the_page_continues_and_chats(run, heading, expected, request):
    with served(request.getfixturevalue(run)) as (page, address):
        client = Client(address, verbose=False, analytics_enabled=False)
        text, *_ = client.predict(
            "We buy tea."[: 6 if run == "pretrained" else None], "decoder 1", 1, 0, 0, 0.95, 8, api_name="/run"
        )
        client.close()
        assert heading in str(page.config) and text.startswith(expected)
