import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager

import httpx
import uvicorn
from libretranslatepy import LibreTranslateAPI

from minitf_hub import load
from minitf_hub.web import server
from modeling_minitf.translation import Translation

from running import MINITF, minitf
from samples import save, tsv


@contextmanager
def serving(*translators, api_key=None):
    running = uvicorn.Server(uvicorn.Config(server.make_app(translators, api_key), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            running.should_exit = True
            thread.join()


def post(address, path="/translate", **request):
    return httpx.post(address + path, trust_env=False, timeout=60, **request)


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
        finally:
            process.terminate()
        assert not re.search("secret|book|书", process.stdout.read())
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

    def slow(texts):
        batches.append(len(texts))
        started.set()
        release.wait(60)
        return [Translation(f"<{text}>") for text in texts]

    monkeypatch.setattr(server, "MOST_WAITING", 5)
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
