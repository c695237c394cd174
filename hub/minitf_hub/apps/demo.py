"""A page on which to try a model, and look inside it. Whatever a user or the model writes is shown as plain text."""

import html
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
import langcodes

from minitf_hub.errors import UserError, first_line
from minitf_hub.inference.conversation import Conversation
from minitf_hub.inference.engine import RunningModel
from minitf_hub.inference.generation import generate
from minitf_hub.inference.prompts import Message, encode_prompt
from minitf_hub.inference.sampling import GREEDY, SAMPLED, Sampling, beam_options
from minitf_hub.inference.trace import Trace, attention_html
from minitf_hub.inference.tracing import CANDIDATES, trace_generation, trace_translation
from minitf_hub.inference.translator import Translator
from minitf_hub.languages import primary
from modeling_minitf.text_marks import MARKS
from modeling_minitf.text_translation import Hypothesis, direction_warning, translate

MOST_CHARACTERS = 5000
EXAMPLES = {
    "zh": ["我们明天去图书馆。", "这本书有328页。", "熊猫喜欢吃竹子。"],
    "en": ["We are going to the library tomorrow.", "This book has 328 pages."],
}
HELP = {
    "beams": "How many translations are followed at once. 1 takes the likeliest token at each step.",
    "temperature": "0 leaves nothing to chance. Above that, tokens are drawn at random, and higher is more daring.",
    "top_k": "With a temperature: draw only among this many likeliest tokens. 0 is all of them.",
    "top_p": "With a temperature: draw only among the likeliest tokens that together have this probability.",
    "most": "Where the text is cut off, if the model hasn't ended it.",
    "layer": "Each square is a head. Each row in it is a token, and is darkest where that token looks most.",
}


class Response(NamedTuple):
    text: str
    notes: list[str]  # warnings, and what is drawn
    history: list[Message]
    trace: Trace | None


class Purpose(NamedTuple):
    """What the page is for. It follows from the model."""

    heading: str
    label: str  # of the input
    action: str  # on the button
    examples: list[str]
    sampling: Sampling
    depths: dict[str, int]  # of each kind of attention
    respond: Callable[[Any, str, list[Message], int, Sampling], Response]


def purpose_of(loaded: RunningModel) -> Purpose:
    config = loaded.model.config
    depths = {"decoder": config.num_hidden_layers}
    if isinstance(loaded, Translator):
        source, target = (langcodes.get(code or "und").display_name() for code in loaded.languages)
        examples = EXAMPLES.get(primary(loaded.languages[0] or ""), [])
        depths = {"encoder": config.encoder_layers, **depths, "cross": config.decoder_layers}
        heading = f"Translate {source} to {target}"
        return Purpose(heading, f"Input, in {source}", "Translate", examples, GREEDY, depths, translate_and_trace)
    if loaded.tokenizer.chat_template:
        examples = ["What is the capital of France?"]
        return Purpose("Chat with a language model", "Input: your message", "Chat", examples, GREEDY, depths, chat)
    heading = "Let a language model continue a text"
    examples = ["Once upon a time", "我们"]
    return Purpose(heading, "Input: the start of a text", "Continue", examples, SAMPLED, depths, continue_text)


def respond(loaded: RunningModel, text: str, history: list[Message], beams: int, sampling: Sampling) -> Response:
    if not text.strip() or len(text) > MOST_CHARACTERS:
        raise UserError(f"Type a text of 1 to {MOST_CHARACTERS:,} characters.")
    return purpose_of(loaded).respond(loaded, text, history, beams, sampling)


def continue_text(loaded: RunningModel, text: str, history: list[Message], beams: int, sampling: Sampling) -> Response:
    prompt = encode_prompt(loaded.tokenizer, text)
    generation = generate(loaded.engine, prompt, sampling)
    trace = trace_generation(loaded.model, loaded.tokenizer, prompt, generation.ids)
    return Response(text + generation.text, [], [], trace)


def chat(loaded: RunningModel, text: str, history: list[Message], beams: int, sampling: Sampling) -> Response:
    conversation = Conversation(loaded, history)
    reply = conversation.reply(text, sampling)
    turns = (f"{'You' if turn['role'] == 'user' else 'Model'}: {turn['content']}" for turn in conversation.history)
    notes = [] if reply.finished else ["The reply was cut off at the most new tokens."]
    trace = trace_generation(loaded.model, loaded.tokenizer, reply.prompt, reply.ids)
    return Response("\n\n".join(turns), notes, conversation.history, trace)


def translate_and_trace(
    loaded: Translator, text: str, history: list[Message], beams: int, sampling: Sampling
) -> Response:
    tokenizer = loaded.tokenizer
    search = loaded.engine.search(**beam_options(beams) | sampling.options())
    decoded: list[tuple[list[int], list[int]]] = []

    def remembering(sources: list[list[int]]) -> list[list[Hypothesis]]:
        outputs = search(sources)
        decoded.extend((source, candidates[0].ids) for source, candidates in zip(sources, outputs, strict=True))
        return outputs

    [translation] = translate([text], tokenizer, remembering, loaded.engine.score)
    notes = [warning.capitalize() for warning in translation.warnings]
    notes += filter(None, [direction_warning([translation], tokenizer)])
    if not decoded:
        return Response(translation.text, [*notes, "Nothing went to the model, so nothing is drawn."], [], None)
    source, output = max(decoded, key=lambda each: len(each[0]))
    seen = tokenizer.source.decode(source, skip_special_tokens=True)
    which = f"the longest of the {len(decoded)} parts" if len(decoded) > 1 else "the sentence"
    notes.append(f"Drawn below is {which}, as the model saw it: {seen}")
    if MARKS[0] in seen:
        notes.append("A mark such as ① stands for a number, a name or a rare word, which is put in afterwards.")
    return Response(translation.text, notes, [], trace_translation(loaded.model, tokenizer, source, output))


def make_page(loaded: RunningModel) -> gr.Blocks:
    heading, label, action, examples, sampling, depths, _ = purpose_of(loaded)
    translator = isinstance(loaded, Translator)
    layers = [f"{kind} {number}" for kind, depth in depths.items() for number in range(1, depth + 1)]

    def picture(traced: Trace | None, title: str) -> str:
        return attention_html([each for each in traced.maps if each.title == title]) if traced else ""

    def run(text: str, history: list[Message], title: str, *numbers: float | None) -> tuple[Any, ...]:
        beams, temperature, top_k, top_p, most = (number or 0 for number in numbers)  # any number can be typed in
        try:
            response = respond(
                loaded, text, history, round(beams), Sampling(temperature, round(top_k), top_p, round(most))
            )
        except UserError as error:
            return gr.skip(), f"{error}", history, None, "", [], gr.skip()  # not gr.Error, which would read it as HTML
        steps, traced = response.trace.steps if response.trace else [], response.trace
        table = [[token, *(f"{other}  {share:.0%}" for other, share in best)] for token, best in steps]
        typed = "" if action == "Chat" else gr.skip()
        return response.text, "\n".join(response.notes), response.history, traced, picture(traced, title), table, typed

    with gr.Blocks(title="MiniTF", analytics_enabled=False) as page:
        history, traced = gr.State([]), gr.State()
        size = f"{sum(weight.numel() for weight in loaded.model.parameters()):,} parameters"
        gr.HTML(
            f"<h1>{html.escape(heading)}</h1><p>{html.escape(Path(loaded.name).name)}: a MiniTF model of {size}.</p>"
        )
        with gr.Row():
            with gr.Column(scale=3):
                text = gr.Textbox(label=label, autofocus=True)
                with gr.Row():
                    go, clear = gr.Button(action, variant="primary"), gr.Button("Start again")
                if examples:
                    gr.Examples([[example] for example in examples], text)
                output = gr.Textbox(label="Output", lines=3, interactive=False)
                notes = gr.Textbox(label="Notes", lines=2, interactive=False)
            with gr.Column(scale=2):
                beams = loaded.model.generation_config.num_beams or 1
                settings = [
                    gr.Slider(1, max(8, beams), beams, step=1, label="Beams", info=HELP["beams"], visible=translator),
                    gr.Slider(0, 2, sampling.temperature, step=0.05, label="Temperature", info=HELP["temperature"]),
                    gr.Slider(0, 100, sampling.top_k, step=1, label="Top-k", info=HELP["top_k"]),
                    gr.Slider(0.05, 1, sampling.top_p, step=0.05, label="Top-p", info=HELP["top_p"]),
                    gr.Slider(1, 512, 64, step=1, label="Most new tokens", info=HELP["most"], visible=not translator),
                ]
        layer = gr.Dropdown(layers, value=layers[-1], label="Attention in layer", info=HELP["layer"])
        plot = gr.HTML()
        headers = ["generated", *(f"choice {rank}" for rank in range(1, CANDIDATES + 1))]
        table = gr.Dataframe(headers=headers, datatype="str", label="Each step's likeliest tokens", interactive=False)

        # One queue for both, so that starting again waits for a run and isn't undone by it.
        results, in_turn = [output, notes, history, traced, plot, table, text], dict[str, Any](concurrency_id="model")
        gr.on([go.click, text.submit], run, [text, history, layer, *settings], results, api_name="run", **in_turn)
        fresh: tuple[Any, ...] = ("", "", [], None, "", [], "", layers[-1], *(setting.value for setting in settings))
        clear.click(lambda: deepcopy(fresh), None, [*results, layer, *settings], api_name="clear", **in_turn)
        layer.change(picture, [traced, layer], plot)
    return page


def serve(loaded: RunningModel, port: int | None) -> tuple[gr.Blocks, str]:
    """Each choice is spelled out, since Gradio would otherwise take it from the environment."""
    page = make_page(loaded)
    theme = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])  # none from the web
    try:
        page.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            theme=theme,
            footer_links=[],
            quiet=True,
            prevent_thread_lock=True,
        )
    except OSError as error:
        raise UserError(
            f"The page can't be served: {first_line(error).partition('. ')[0]}. Try another --port."
        ) from None
    return page, page.local_url or ""
