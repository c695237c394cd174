"""A page on which to try a model, and look inside it. Whatever a user or the model writes is shown as plain text."""

import html
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import gradio as gr
import langcodes
from noto_cjk_sans_otc import FONT_PATH

from minitf_hub.errors import UserError, first_line
from minitf_hub.inference.conversation import Conversation
from minitf_hub.inference.engine import RunningModel
from minitf_hub.inference.generation import generate
from minitf_hub.inference.prompts import Message, encode_prompt
from minitf_hub.inference.sampling import GREEDY, SAMPLED, Sampling
from minitf_hub.inference.translator import Translator
from minitf_hub.languages import primary
from minitf_hub.trace.page import render_page
from minitf_hub.trace.recording import trace_generation
from minitf_hub.trace.trace import Trace
from modeling_minitf.text_translation import direction_warning

EXAMPLES = {
    "zh": ["我们明天去图书馆。", "这本书有328页。", "熊猫喜欢吃竹子。"],
    "en": ["We are going to the library tomorrow.", "This book has 328 pages."],
}
HELP = {
    "beams": "How many translations are followed at once. They are listed under Decoding.",
    "temperature": "0 leaves nothing to chance. Above that, each token (a word, or a piece of one) is drawn at random.",
    "top_k": "With a temperature: draw only among this many likeliest tokens. 0 is all of them.",
    "top_p": "With a temperature: draw only among the likeliest tokens that together have this probability.",
    "most": "Where the text is cut off, if the model hasn't ended it.",
}
SAMPLING_NOTE = "With a temperature, each token is drawn at random and there are no beams. Press again for another."
FONT_URL = f"/gradio_api/file={quote(Path(FONT_PATH).as_posix())}"
FONT = f"""<style>
@font-face {{ font-family: Chinese; src: url("{FONT_URL}"); unicode-range: U+2460-24FF, U+2E80-FFEF; }}
</style>"""


class Request(NamedTuple):
    text: str
    history: list[Message]
    beams: int
    sampling: Sampling
    go_on: Callable[..., None] = lambda *_: None  # called as the work goes on, and raises if it is to stop


class Response(NamedTuple):
    text: str
    notes: list[str]
    history: list[Message]
    trace: Trace | None


class Stopped(Exception):
    """The user has pressed a button since this run began."""


class Purpose(NamedTuple):
    """What the page is for. It follows from the model."""

    heading: str
    label: str  # of the input
    action: str  # on the button
    examples: list[str]
    sampling: Sampling
    respond: Callable[[Any, Request], Response]


def purpose_of(loaded: RunningModel) -> Purpose:
    if isinstance(loaded, Translator) and loaded.tokenizer.verbatim:
        return Purpose("Turn an input into an output", "Input", "Run", [], GREEDY, translate)
    if isinstance(loaded, Translator):
        source, target = (langcodes.get(code or "und").display_name() for code in loaded.languages)
        examples = EXAMPLES.get(primary(loaded.languages[0] or ""), [])
        return Purpose(
            f"Translate {source} to {target}", f"Input, in {source}", "Translate", examples, GREEDY, translate
        )
    if loaded.tokenizer.chat_template:
        examples = ["What is the capital of France?"]
        return Purpose("Chat with a language model", "Input: your message", "Chat", examples, GREEDY, chat)
    heading = "Let a language model continue a text"
    return Purpose(
        heading, "Input: the start of a text", "Continue", ["Once upon a time", "我们"], SAMPLED, continue_text
    )


def respond(loaded: RunningModel, request: Request) -> Response:
    loaded.check_traceable(request.text)
    return purpose_of(loaded).respond(loaded, request)


def continue_text(loaded: RunningModel, request: Request) -> Response:
    prompt = encode_prompt(loaded.tokenizer, request.text)
    generation = generate(loaded.engine, prompt, request.sampling, request.go_on)
    trace = trace_generation(loaded.model, loaded.tokenizer, request.text, prompt, generation.ids)
    return Response(request.text + generation.text, trace.notes, [], trace)


def chat(loaded: RunningModel, request: Request) -> Response:
    conversation = Conversation(loaded, request.history)
    reply = conversation.reply(request.text, request.sampling, show=request.go_on)
    turns = (f"{'You' if turn['role'] == 'user' else 'Model'}: {turn['content']}" for turn in conversation.history)
    notes = [] if reply.finished else ["The reply was cut off at the most new tokens."]
    trace = trace_generation(loaded.model, loaded.tokenizer, request.text, reply.prompt, reply.ids)
    return Response("\n\n".join(turns), notes + trace.notes, conversation.history, trace)


def translate(loaded: Translator, request: Request) -> Response:
    sampling = request.sampling
    search: dict[str, Any] = {"beams": request.beams}
    notes = []
    if sampling.temperature:
        search = {"temperature": sampling.temperature, "top_k": sampling.top_k, "top_p": sampling.top_p}
        notes.append(SAMPLING_NOTE)
    [translation] = loaded.translate(request.text, **search, before_batch=request.go_on)
    if advice := direction_warning([translation], loaded.tokenizer):
        notes.append(advice)
    try:
        trace = loaded.trace(request.text, translation)
    except UserError as reason:
        return Response(translation.text, [*notes, str(reason)], [], None)
    if trace.candidates:
        notes.append(f"The beams ended as: {' | '.join(each.text for each in trace.candidates)}")
    return Response(translation.text, trace.notes + notes, [], trace)


def framed(trace: Trace | None) -> str:
    if trace is None:
        return ""
    page = html.escape(render_page(trace, FONT_URL))
    return (
        f'<iframe title="Inside the model" srcdoc="{page}" style="width: 100%; border: 0; border-radius: 8px"></iframe>'
    )


def make_page(loaded: RunningModel) -> gr.Blocks:
    heading, label, action, examples, sampling, _ = purpose_of(loaded)
    translator = isinstance(loaded, Translator)
    presses = Counter[str | None]()  # of any button, by visitor. A run goes on only while it is the latest.

    def press(visitor: gr.Request) -> None:
        presses[visitor.session_hash] += 1

    def run(visitor: gr.Request, text: str, history: list[Message], *numbers: float | None) -> tuple[Any, ...]:
        turn = presses[visitor.session_hash]

        def go_on(*_: object) -> None:
            if presses[visitor.session_hash] != turn:
                raise Stopped

        beams, temperature, top_k, top_p, most = (number or 0 for number in numbers)  # any number can be typed in
        try:
            chosen = Sampling(temperature, round(top_k), top_p, round(most))
            response = respond(loaded, Request(text, history, round(beams), chosen, go_on))
        except (UserError, Stopped) as error:  # not gr.Error, which would read it as HTML
            reason = gr.Textbox("", placeholder=str(error) or "Stopped.")
            return reason, gr.Textbox("", visible=False), history, "", gr.skip()
        output = gr.Textbox(response.text, placeholder="")
        notes = gr.Textbox("\n".join(response.notes), visible=bool(response.notes))
        return output, notes, response.history, framed(response.trace), "" if action == "Chat" else gr.skip()

    with gr.Blocks(title="MiniTF", analytics_enabled=False) as page:
        history = gr.State([])
        size = f"{sum(weight.numel() for weight in loaded.model.parameters()):,} parameters"
        gr.HTML(
            f"<h1>{html.escape(heading)}</h1><p>{html.escape(Path(loaded.name).name)}: a MiniTF model of {size}.</p>"
        )
        with gr.Row():
            with gr.Column(scale=3):
                text = gr.Textbox(label=label, max_lines=4, autofocus=True)
                with gr.Row():
                    go = gr.Button(action, variant="primary", min_width=90)
                    stop = gr.Button("Stop", min_width=60)
                    clear = gr.Button("Start again", min_width=90)
                output = gr.Textbox(label="Output", lines=2, interactive=False)
                notes = gr.Textbox(label="Notes", interactive=False, visible=False)
                if examples:
                    gr.Examples([[example] for example in examples], text)
            with gr.Column(scale=2):
                saved_beams = loaded.model.generation_config.num_beams or 1
                beams = gr.Slider(
                    1, max(8, saved_beams), saved_beams, step=1, label="Beams", info=HELP["beams"], visible=translator
                )
                temperature = gr.Slider(
                    0, 2, sampling.temperature, step=0.05, label="Temperature", info=HELP["temperature"]
                )
                samples = sampling.temperature > 0
                top_k = gr.Slider(
                    0, 100, sampling.top_k, step=1, label="Top-k", info=HELP["top_k"], interactive=samples
                )
                top_p = gr.Slider(
                    0.05, 1, sampling.top_p, step=0.05, label="Top-p", info=HELP["top_p"], interactive=samples
                )
                most = gr.Slider(1, 512, 48, step=1, label="Most new tokens", info=HELP["most"], visible=not translator)
        inside = gr.HTML(padding=False)

        def follow_temperature(value: float | None) -> list[Any]:
            """Only the settings that have an effect can be moved."""
            return [
                gr.update(interactive=not value),
                gr.update(interactive=bool(value)),
                gr.update(interactive=bool(value)),
            ]

        def start_again() -> tuple[Any, ...]:
            return (
                gr.Textbox("", placeholder=""),
                gr.Textbox("", visible=False),
                [],
                "",
                "",
                *(each.value for each in settings),
            )

        settings = [beams, temperature, top_k, top_p, most]
        results = [output, notes, history, inside, text]
        # A press skips the queue, so that it can end the run before it. What it then starts waits its turn.
        at_once: dict[str, Any] = {"queue": False, "trigger_mode": "multiple", "api_visibility": "private"}
        in_turn: dict[str, Any] = {"concurrency_id": "model", "trigger_mode": "multiple", "show_progress_on": output}
        gr.on([go.click, text.submit], press, **at_once).then(
            run, [text, history, *settings], results, api_name="run", **in_turn
        )
        clear.click(press, **at_once).then(start_again, None, [*results, *settings], api_name="clear", **in_turn)
        stop.click(press, **at_once)
        temperature.change(follow_temperature, temperature, [beams, top_k, top_p], **at_once, show_progress="hidden")
    return page


def serve(loaded: RunningModel, port: int | None) -> tuple[gr.Blocks, str]:
    """Each choice is spelled out, since Gradio would otherwise take it from the environment."""
    page = make_page(loaded)
    theme = gr.themes.Default(
        font=[gr.themes.Font(name) for name in ("Chinese", "system-ui", "sans-serif")], font_mono=["monospace"]
    )  # none from the web
    theme.set(
        block_info_text_color="*neutral_600",
        block_info_text_color_dark="*neutral_300",
        input_placeholder_color="#b42318",  # only a refusal is shown there
        input_placeholder_color_dark="#fda29b",
    )
    try:
        page.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            theme=theme,
            head=FONT,
            allowed_paths=[str(FONT_PATH)],
            footer_links=[],
            quiet=True,
            prevent_thread_lock=True,
        )
    except OSError as error:
        raise UserError(
            f"The page can't be served: {first_line(error).partition('. ')[0]}. Try another --port."
        ) from None
    return page, page.local_url or ""
