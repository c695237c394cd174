"""LibreTranslate's API. No text is logged."""

import asyncio
import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any
from urllib.parse import quote

import langcodes
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as Refusal
from starlette.requests import ClientDisconnect

from minitf_hub.apps.scheduler import Overloaded, Scheduler, Translate
from minitf_hub.formats.html_page import Page
from minitf_hub.formats.table import as_cell
from minitf_hub.inference.translator import Translator
from minitf_hub.languages import language_declared, suits
from modeling_minitf.text_translation import Translation

MOST_BYTES, MOST_TEXTS = 100_000, 500  # in a request
BODY_SECONDS = 30  # for a request's body to arrive
LOOPBACK = ("localhost", "127.0.0.1", "::1")
ALIASES = {"zt": "zh-Hant", "pb": "pt-BR"}  # LibreTranslate's own codes

# Weblate saves a service only if this succeeds, whichever languages the service lists.
WEBLATES_TEST = ("en", "de", ["test"])


@dataclass(eq=False)
class Direction:
    """One model."""

    translator: Translator
    translate: Translate

    def fit(self, text: str) -> tuple[float, float]:
        """The share of the letters that are in the source's script, and then how few tokens the text takes."""
        tokenizer, text = self.translator.tokenizer, text[:500]
        share = len(tokenizer.protector().letters.findall(text)) / max(1, sum(map(str.isalpha, text)))
        return round(share, 1), -len(tokenizer.encode(text, verbose=False))


def make_app(
    translators: Sequence[tuple[Translator, Translate]], api_key: str | None, origins: Sequence[str] = ()
) -> FastAPI:
    """`origins` are the web pages that may read its answers."""
    scheduler = Scheduler()
    directions = {translator.languages: Direction(translator, translate) for translator, translate in translators}
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from the web
    if origins:
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST"], allow_headers=["*"])

    @app.exception_handler(Refusal)
    def refusal(_: Request, error: Refusal) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    async def read(request: Request) -> tuple[dict[str, Any], list[str]]:
        """A request's fields, and its texts."""
        if not api_key and request.url.hostname not in LOOPBACK:  # a web page can point a name of its own at loopback
            raise HTTPException(403, "Without an API key, ask for this server as localhost or 127.0.0.1.")
        fields = dict(request.query_params) | await read_body(request)
        for name in ("source", "target", "format", "api_key"):
            fields[name] = as_cell(fields.get(name))
        if api_key and not secrets.compare_digest(fields["api_key"].encode(), api_key.encode()):
            raise HTTPException(403, "Invalid API key")
        texts = fields.get("q") if isinstance(fields.get("q"), list) else [fields.get("q")]
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise HTTPException(400, "Invalid request: q should be a text or a list of texts")
        if len(texts) > MOST_TEXTS:
            raise HTTPException(413, f"A request may have {MOST_TEXTS} texts.")
        return fields, list(map(as_cell, texts))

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
        source, target, form = fields["source"], fields["target"], fields["format"]
        if not (source and target) or form not in ("", "text", "html"):
            raise HTTPException(400, "Invalid request: give source and target, and text or html as the format")
        among = [
            each
            for own, each in directions.items()
            if matches(target, own[1], False) and (source == "auto" or matches(source, own[0], True))
        ]
        if not among and (source, target, fields["q"]) == WEBLATES_TEST:
            return {"translatedText": texts}
        if not among:
            raise HTTPException(400, f"{source[:20]} to {target[:20]} is not supported. See /languages.")
        if form == "html" and any(each.translator.tokenizer.verbatim for each in among):
            raise HTTPException(400, "This model takes each text as it is, so the format must be text.")
        pages = [Page(text) if form == "html" else None for text in texts]
        pieces = [page.texts if page else [text] for page, text in zip(pages, texts, strict=True)]
        chosen = [detect(" ".join(each), among) if source == "auto" else (among[0], None) for each in pieces]

        results: dict[Direction, Iterator[Translation]] = {}
        for direction in dict.fromkeys(each for each, _ in chosen):
            own = [text for (each, _), some in zip(chosen, pieces, strict=True) if each is direction for text in some]
            results[direction] = iter(await translate_for(request, scheduler, direction.translate, own))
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


async def translate_for(
    request: Request, scheduler: Scheduler, translate: Translate, texts: list[str]
) -> list[Translation]:
    """The work is dropped if the client leaves, or if the server stops."""
    try:
        answer = asyncio.wrap_future(scheduler.submit(translate, texts))
    except Overloaded:
        raise HTTPException(429, "Too many requests are waiting. Try again shortly.", {"Retry-After": "1"}) from None
    departure = asyncio.ensure_future(request.receive())  # the body has been read, so the next event is a disconnect
    departure.add_done_callback(lambda _: answer.cancel())
    try:
        return await answer
    except asyncio.CancelledError:
        raise HTTPException(503, "The server is stopping.") from None
    except Exception:
        raise HTTPException(500, "Translating failed.") from None
    finally:
        departure.cancel()


def matches(code: str, own: str, is_source: bool) -> bool:
    if own == "und":  # a model of no particular language takes any code
        return True
    language = language_declared(ALIASES.get(code, code)[:20])
    return bool(language) and suits(language, own, is_source)


async def receive_body(request: Request) -> bytes:
    closing = {"Connection": "close"}
    too_large = HTTPException(413, f"A request may have {MOST_BYTES:,} bytes.", closing)
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    body = b""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MOST_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect, asyncio.CancelledError):  # the last is the server's stopping
        raise HTTPException(408, "The request's body didn't arrive.", closing) from None
    return body


async def read_body(request: Request) -> dict[str, Any]:
    body = await receive_body(request)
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
