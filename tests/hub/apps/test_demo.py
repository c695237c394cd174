import threading
from contextlib import contextmanager
from urllib.parse import urlparse

import psutil
import pytest
from browser import MARKUP, WIDTHS, opened
from gradio_client import Client

from minitf_hub import load
from minitf_hub.apps.demo import Request, respond, serve
from minitf_hub.inference.sampling import Sampling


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
        text, notes, inside, _ = client.predict("书。你明天卖鱼。", 2.5, 0, 0, 0.95, 64, api_name="/run")
        english = client.predict("Hello.", 2, 0, 0, 0.95, 64, api_name="/run")
        refusal = client.predict(" ", 2, 0, 0, 0.95, 64, api_name="/run")
        assert client.predict(api_name="/clear")[-5:] == (4, 0, 0, 0.95, 48)
        client.close()
    assert text["value"].endswith(". You sell the fish tomorrow.")
    assert "in 2 pieces. This follows one: 你明天卖鱼。" in notes["value"] and "The beams ended as" in notes["value"]
    assert english[0]["value"] == "Hello." and "wrong way round" in english[1]["value"]
    assert "Attention weights" in inside
    assert (refusal[0]["value"], refusal[2]) == ("", "") and "text" in refusal[0]["placeholder"]


def test_a_language_model_continues_and_a_chat_model_keeps_its_history(pretrained, instructed):
    shown, notes, _, traced = respond(load(str(pretrained)), Request("We", [], 1, Sampling(max_new_tokens=40)))
    assert shown.startswith("We ") and len(traced.steps) == 32 and "Only the last 32" in notes[0]
    chat = load(str(instructed))
    history = respond(chat, Request("We buy tea.", [], 1, Sampling())).history
    reply = respond(chat, Request("I see tea.", history, 1, Sampling()))
    assert reply.text.startswith("You: We buy tea.\n\nModel: We.\n\nYou: I see")


def test_a_temperature_has_an_effect_whatever_the_beams(trained):
    loaded = load(trained)
    assert len({respond(loaded, Request("我买书。", [], 4, Sampling(2, 0, 1))).text for _ in range(6)}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
@pytest.mark.parametrize(("run", "button"), [("trained", "Translate"), ("pretrained", "Continue")])
def test_in_a_real_browser_markup_stays_text_and_a_refusal_replaces_the_output(run, button, width, request):
    from playwright.sync_api import expect

    with served(request.getfixturevalue(run)) as (_, address), opened(address, width) as page:
        given, output = (page.get_by_role("textbox", name=name) for name in ("Input", "Output"))
        given.fill(MARKUP + "书")
        page.get_by_role("button", name=button).click()
        inside = page.frame_locator("iframe")
        expect(inside.locator("#links")).to_be_visible(timeout=60_000)
        assert output.input_value().startswith(MARKUP if button == "Continue" else "<script>")
        assert page.title() == "MiniTF" and not page.locator("img[src=x]").count() and not inside.locator("img").count()
        assert page.evaluate("document.fonts.load('16px Chinese', '书').then(found => found.length)") == 1

        given.fill("书" * 100_000)
        page.get_by_role("button", name=button).click()
        expect(output).to_have_value("", timeout=60_000)
        assert "1 to 5,000" in output.get_attribute("placeholder") and not page.locator("iframe").count()
        expect(output).to_be_in_viewport()


@pytest.mark.slow
def test_in_a_real_browser_the_latest_press_wins_a_run_can_be_stopped_and_the_layer_stays(trained, monkeypatch):
    from playwright.sync_api import expect

    began = threading.Semaphore(0)

    def slowly(loaded, request):
        while request.text == "书":
            began.release()
            threading.Event().wait(0.05)
            request.go_on()
        return respond(loaded, request)

    def start_a_run_without_end():
        while began.acquire(blocking=False):
            pass
        given.fill("书")
        translate.click()
        while not began.acquire(blocking=False):
            page.wait_for_timeout(50)

    monkeypatch.setattr("minitf_hub.apps.demo.respond", slowly)
    with served(trained) as (_, address), opened(address) as page:
        given, output = (page.get_by_role("textbox", name=name) for name in ("Input", "Output"))
        translate, inside = page.get_by_role("button", name="Translate"), page.frame_locator("iframe")
        given.fill("我买书。")
        translate.click()
        expect(output).to_have_value("I buy the book.", timeout=60_000)

        start_a_run_without_end()
        inside.get_by_role("button", name="encoder").click()
        given.fill("你卖鱼。")
        translate.click()
        expect(output).to_have_value("You sell the fish.", timeout=60_000)
        expect(inside.get_by_role("button", name="encoder")).to_have_attribute("aria-pressed", "true")

        start_a_run_without_end()
        page.get_by_role("button", name="Stop").click()
        expect(output).to_have_attribute("placeholder", "Stopped.", timeout=60_000)


@pytest.mark.parametrize(
    ("run", "heading", "expected"),
    [("pretrained", "continue a text", "We buy "), ("instructed", "Chat with", "You: We buy tea.\n\nModel: We.")],
)
def test_the_page_continues_and_chats(run, heading, expected, request):
    with served(request.getfixturevalue(run)) as (page, address):
        client = Client(address, verbose=False, analytics_enabled=False)
        text, *_ = client.predict(
            "We buy tea."[: 6 if run == "pretrained" else None], 1, 0, 0, 0.95, 8, api_name="/run"
        )
        client.close()
        assert heading in str(page.config) and text["value"].startswith(expected)
