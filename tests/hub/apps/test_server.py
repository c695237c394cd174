import json
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx
import pytest
from libretranslatepy import LibreTranslateAPI
from serving import post, serving

from minitf_hub import load
from minitf_hub.apps import scheduler, server
from modeling_minitf.text_translation import Translation

from running import MINITF, minitf
from samples import save, tsv
from toy import toy_pairs


def send(address, body, length):
    connection = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
    head = f"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {length}"
    connection.sendall(f"{head}\r\n\r\n{body}".encode())
    return connection


def half_a_request(address):
    return send(address, "{", 100)


ZH_EN = {"source": "zh", "target": "en"}


def test_the_command_serves_libretranslates_own_client_with_a_memory_and_logs_no_text(trained):
    memory = save("memory.tsv", tsv([("zh", "en"), ("你卖鱼。", "Fish for sale.")]))
    command = [*MINITF, "serve", str(trained), "--port", "0", "--memory", memory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as process:
        try:
            address = next(found[0] for line in process.stdout if (found := re.search(r"http://127.0.0.1:\d+", line)))
            client = LibreTranslateAPI(address)
            assert [client.translate(text, "zh", "en") for text in ("我买书。", "你卖鱼。")] == [
                "I buy the book.",
                "Fish for sale.",
            ]
            assert client.languages()[0] == {"code": "zh", "name": "Chinese", "targets": ["en"]}
            assert client.detect("我买书。")[0]["language"] == "zh"
            post(address, params={"q": "secret", **ZH_EN})
            half_a_request(address).close()
            stalled = half_a_request(address)
            client.languages()  # by now the server has both
        finally:
            process.terminate()
        with stalled:
            assert not re.search("secret|book|书|Traceback", process.communicate(timeout=server.BODY_SECONDS - 5)[0])
    minitf("serve", trained, "--host", "0.0.0.0").refused("needs a key")
    minitf("serve", trained, trained).refused("same direction")


def test_lists_auto_and_html(marked):
    translator = load(marked)
    with serving((translator, translator.translate)) as address:
        answer = post(address, json={"q": ["我买书。", "你卖鱼。"], "source": "auto", "target": "en-US"}).json()
        assert answer["translatedText"] == ["I buy the book.", "You sell the fish."]
        assert answer["detectedLanguage"] == [{"language": "zh", "confidence": 100}] * 2
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        as_curl_sends_it = post(address, content="q=我买书。&source=zh&target=en".encode(), headers=form)
        assert as_curl_sends_it.json()["translatedText"] == "I buy the book."
        page = '<p title="书"><a href="?a&amp;b">我买书。</a></p><script>书</script>'
        page += '<li translate="no">书</li><p>&lt;i&gt;你卖鱼。</p>'
        answer = post(address, data={"q": page, "format": "html", **ZH_EN}).json()["translatedText"]
        assert answer == page.replace("我买书。", "I buy the book.").replace("你卖鱼。", "You sell the fish.")
        for request in ({"q": "书", "source": "en", "target": "zh"}, {"q": 3, **ZH_EN}, {"q": "书"}, []):
            reply = post(address, json=request)
            assert reply.status_code == 400 and reply.json()["error"]
        assert post(address, json={"q": "书", **ZH_EN}, headers={"Host": "example.org"}).status_code == 403


def test_requests_that_arrive_together_are_one_batch_and_limits_and_the_key_hold(trained, monkeypatch):
    batches, started, release = [], threading.Event(), threading.Event()

    def slow(texts, before_batch):
        batches.append(len(texts))
        started.set()
        release.wait(60)
        return [Translation(f"<{text}>") for text in texts]

    monkeypatch.setattr(scheduler, "MOST_WAITING", 5)
    with serving((load(trained), slow), api_key="key") as address, ThreadPoolExecutor(8) as pool:

        def ask(text, key="key"):
            return post(address, json={"q": text, "api_key": key, **ZH_EN})

        assert [ask("a", "wrong").status_code, ask("a" * 100_001).status_code, ask(["a"] * 501).status_code] == [
            403,
            413,
            413,
        ]
        first = pool.submit(ask, "first")
        started.wait(60)
        others = {pool.submit(ask, str(number)): number for number in range(6)}
        refused = next(as_completed(others))
        assert refused.result().status_code == 429
        release.set()
        del others[refused]
        assert all(future.result().json() == {"translatedText": f"<{number}>"} for future, number in others.items())
        assert first.result().status_code == 200 and batches == [1, 5]


def test_a_small_request_goes_between_a_large_ones_batches_and_a_request_without_its_client_is_dropped(trained):
    translator, started, ended, outcomes = load(trained), threading.Event(), threading.Event(), []

    def endless_if_large(texts, before_batch):
        if len(texts[0]) < 10:
            return translator.translate(texts, before_batch=before_batch)
        started.set()
        try:
            for _ in range(6000):
                before_batch()
                time.sleep(0.01)
        except scheduler.Abandoned:
            outcomes.append("dropped")
            raise
        finally:
            ended.set()

    with serving((translator, endless_if_large)) as address:
        body = json.dumps({"q": "我买书。" * 400, **ZH_EN})
        with send(address, body, len(body)):
            started.wait(60)
            assert post(address, json={"q": "你卖鱼。", **ZH_EN}).json() == {"translatedText": "You sell the fish."}
            assert not ended.is_set()
        ended.wait(70)
    assert outcomes == ["dropped"]


def test_the_translator_gives_way_before_each_batch(trained):
    calls = []
    load(trained).translate(
        "".join(source for source, _ in toy_pairs()[:130]), beams=1, before_batch=lambda: calls.append(1)
    )
    assert len(calls) == 3


def test_odd_fields_and_markup_are_never_a_server_error(trained):
    translator = load(trained)
    with serving((translator, translator.translate)) as address:

        def ask(**fields):
            body = json.dumps({"q": "书", **ZH_EN, **fields})
            return post(address, content=body, headers={"Content-Type": "application/json"})

        for name in ("source", "target", "format"):
            for value in ("\ud800x", "a" * 5000, "-", "x-", "@", "zh@@", "en-\x00", 7):
                assert ask(**{name: value}).status_code in (200, 400)
        for markup in ("<![foo 你好]>", "<![ 书]>", "<![CDATA[书]]>", "<!书>", "<?书>"):
            assert ask(q=f"{markup}我买书。", format="html").json()["translatedText"] == f"{markup}I buy the book."


def test_weblate_can_save_the_service_and_other_unserved_directions_are_still_refused(trained):
    translator = load(trained)
    with serving((translator, translator.translate), api_key="key") as address:
        request = {"q": ["test"], "source": "en", "target": "de", "api_key": "key"}
        assert post(address, json=request).json() == {"translatedText": ["test"]}
        assert post(address, json=request | {"api_key": ""}).status_code == 403
        assert post(address, json=request | {"q": ["Hello"]}).status_code == 400


@pytest.mark.parametrize("origins", [(), ("https://mine.example",)])
def test_only_the_origins_that_are_named_pass_a_preflight(origins, trained):
    translator = load(trained)
    with serving((translator, translator.translate), origins=origins) as address:
        for origin in ("https://mine.example", "https://other.example"):
            headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            reply = httpx.options(f"{address}/translate", headers=headers, trust_env=False)
            assert (reply.headers.get("Access-Control-Allow-Origin") == origin) == (origin in origins)
