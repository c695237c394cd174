"""LibreTranslate's API. No text is logged."""

import asyncio
import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import Any
from urllib.parse import quote

import langcodes
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as Refusal

from minitf_hub.console import say
from minitf_hub.files.languages import language_named
from minitf_hub.translating.document import suits
from minitf_hub.translating.prose import Page
from minitf_hub.translating.translator import Translator
from modeling_minitf.translation import Translation

MOST_BYTES, MOST_TEXTS = 100_000, 500  # in a request
MOST_WAITING, MOST_WAITING_BYTES = 256, 1_000_000  # requests for one model, and their size together
LOOPBACK = ("localhost", "127.0.0.1", "::1")
ALIASES = {"zt": "zh-Hant", "pb": "pt-BR"}  # LibreTranslate's own codes

Translate = Callable[[list[str]], list[Translation]]


class Direction:
    """One model. The requests that arrive while it works make up its next batch."""

    def __init__(self, translator: Translator, translate: Translate, worker: ThreadPoolExecutor) -> None:
        self.translator, self.translate, self.worker = translator, translate, worker
        self.waiting: list[tuple[list[str], asyncio.Future[list[Translation]]]] = []
        self.task: asyncio.Task[None] | None = None

    async def submit(self, texts: list[str]) -> list[Translation]:
        size = sum(len(text.encode()) for each, _ in self.waiting for text in each)
        if len(self.waiting) >= MOST_WAITING or size >= MOST_WAITING_BYTES:
            raise HTTPException(429, "Too many requests are waiting. Try again shortly.", {"Retry-After": "1"})
        self.waiting.append((texts, answer := asyncio.get_running_loop().create_future()))
        if not self.task or self.task.done():
            self.task = asyncio.create_task(self.work())
        return await answer

    async def work(self) -> None:
        while self.waiting:
            await asyncio.sleep(0.002)  # for the clients that have just been answered, and are asking again
            batch, self.waiting = self.waiting, []
            texts = [text for each, _ in batch for text in each]
            try:
                translations = iter(
                    await asyncio.get_running_loop().run_in_executor(self.worker, self.translate, texts)
                )
            except Exception as error:  # its message could quote a text
                say(f"A batch failed with {type(error).__name__}.")
                translations = iter(())
            for each, answer in batch:
                own = list(islice(translations, len(each)))
                if not answer.done():
                    answer.set_result(own) if len(own) == len(each) else answer.set_exception(
                        HTTPException(500, "Translating failed.")
                    )

    def fit(self, text: str) -> tuple[float, float]:
        """The share of the letters that are in the source's script, and then how few tokens the text takes."""
        tokenizer, text = self.translator.tokenizer, text[:500]
        share = len(tokenizer.protector().letters.findall(text)) / max(1, sum(map(str.isalpha, text)))
        return round(share, 1), -len(tokenizer.encode(text, verbose=False))


def make_app(translators: Sequence[tuple[Translator, Translate]], api_key: str | None) -> FastAPI:
    worker = ThreadPoolExecutor(1)  # each model uses every core
    directions = {
        translator.languages: Direction(translator, translate, worker) for translator, translate in translators
    }
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from the web

    @app.exception_handler(Refusal)
    def refusal(_: Request, error: Refusal) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    async def read(request: Request) -> tuple[dict[str, Any], list[str]]:
        """A request's fields, and its texts."""
        if not api_key and request.url.hostname not in LOOPBACK:  # a web page can point a name of its own at loopback
            raise HTTPException(403, "Without an API key, ask for this server as localhost or 127.0.0.1.")
        fields = dict(request.query_params) | await read_body(request)
        if api_key and not secrets.compare_digest(
            str(fields.get("api_key", "")).encode(errors="replace"), api_key.encode()
        ):
            raise HTTPException(403, "Invalid API key")
        texts = fields.get("q") if isinstance(fields.get("q"), list) else [fields.get("q")]
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise HTTPException(400, "Invalid request: q should be a text or a list of texts")
        if len(texts) > MOST_TEXTS:
            raise HTTPException(413, f"A request may have {MOST_TEXTS} texts.")
        return fields, [text.encode(errors="ignore").decode() for text in texts]

    def detect(text: str, among: Iterable[Direction]) -> tuple[Direction, dict[str, Any]]:
        best = max(among, key=lambda each: each.fit(text))
        return best, {"language": best.translator.languages[0], "confidence": 100 * best.fit(text)[0]}

    @app.api_route("/languages", methods=["GET", "POST"])
    def languages() -> list[dict[str, Any]]:
        return [
            {
                "code": code,
                "name": langcodes.get(code).display_name(),
                "targets": [to for source, to in directions if source == code],
            }
            for code in dict.fromkeys(chain(*directions))
        ]

    @app.post("/detect")
    async def detect_language(request: Request) -> list[dict[str, Any]]:
        return [detect(" ".join((await read(request))[1]), directions.values())[1]]

    @app.post("/translate")
    async def translate(request: Request) -> dict[str, Any]:
        fields, texts = await read(request)
        source, target, form = (str(fields.get(name) or "") for name in ("source", "target", "format"))
        if not (source and target) or form not in ("", "text", "html"):
            raise HTTPException(400, "Invalid request: give source and target, and text or html as the format")
        among = [
            each
            for own, each in directions.items()
            if matches(target, own[1], False) and (source == "auto" or matches(source, own[0], True))
        ]
        if not among:
            raise HTTPException(400, f"{source[:20]} to {target[:20]} is not supported. See /languages.")
        pages = [Page(text) if form == "html" else None for text in texts]
        pieces = [page.texts if page else [text] for page, text in zip(pages, texts, strict=True)]
        chosen = [detect(" ".join(each), among) if source == "auto" else (among[0], None) for each in pieces]

        results: dict[Direction, Iterator[Translation]] = {}
        for direction in dict.fromkeys(each for each, _ in chosen):
            own = [text for (each, _), some in zip(chosen, pieces, strict=True) if each is direction for text in some]
            results[direction] = iter(await direction.submit(own))
        outputs = [
            [each.text for each in islice(results[direction], len(some))]
            for (direction, _), some in zip(chosen, pieces, strict=True)
        ]
        answer: dict[str, list[Any]] = {
            "translatedText": [page.fill(each) if page else each[0] for page, each in zip(pages, outputs, strict=True)]
        }
        if source == "auto":
            answer["detectedLanguage"] = [detected for _, detected in chosen]
        return answer if isinstance(fields["q"], list) else {name: values[0] for name, values in answer.items()}

    return app


def matches(code: str, own: str, is_source: bool) -> bool:
    language = language_named(ALIASES.get(code, code)[:20])
    return bool(language) and suits(language, own, is_source)


async def read_body(request: Request) -> dict[str, Any]:
    too_large, body = HTTPException(413, f"A request may have {MOST_BYTES:,} bytes.", {"Connection": "close"}), b""
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    async for chunk in request.stream():
        if len(body := body + chunk) > MOST_BYTES:
            raise too_large
    if "json" in request.headers.get("content-type", ""):
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(body), dict):
                return fields
        raise HTTPException(400, "Invalid request: the body isn't a JSON object")

    if "urlencoded" in request.headers.get("content-type", ""):  # curl -d sends UTF-8 as it is, and not as %XX
        body = quote(body, safe=bytes(range(128))).encode()

    async def replay() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    form = await Request(request.scope, replay).form()
    texts = form.getlist("q") + form.getlist("q[]")
    return dict(form) | ({"q": texts} if len(texts) > 1 or "q[]" in form else {})
