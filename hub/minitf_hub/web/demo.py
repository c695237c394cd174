"""A page on which to try a model, and look inside it. Whatever a user or the model writes is shown as plain text."""

from typing import Any

import gradio as gr

from minitf_hub.errors import UserError, first_line
from minitf_hub.generating.generate import generate
from minitf_hub.generating.language_model import Conversation
from minitf_hub.generating.prompts import Message, encode_prompt
from minitf_hub.generating.sampling import GREEDY, SAMPLED, Sampling, beam_options
from minitf_hub.loading import Loaded
from minitf_hub.web.explain import CANDIDATES, Trace, draw_attention, trace
from modeling_minitf.decoding import Hypothesis, generate_with
from modeling_minitf.translation import translate

MOST_CHARACTERS = 5000


def respond(
    loaded: Loaded, text: str, history: list[Message], beams: int, sampling: Sampling
) -> tuple[str, list[Message], Trace]:
    """The text to show, the conversation so far, and the trace of what the model wrote last."""
    model, tokenizer = loaded.model, loaded.tokenizer
    if not text.strip() or len(text) > MOST_CHARACTERS:
        raise UserError(f"Type a text of 1 to {MOST_CHARACTERS:,} characters.")
    if model.config.is_encoder_decoder:
        search = generate_with(model, tokenizer, **beam_options(beams) | sampling.options())
        last = [[tokenizer.eos_token_id]] * 2  # for a text that needs no translating

        def remembering(sources: list[list[int]]) -> list[list[Hypothesis]]:
            outputs = search(sources)
            last[:] = [sources[-1], outputs[-1][0].ids]
            return outputs

        return translate([text], tokenizer, remembering)[0].text, [], trace(loaded, *last)
    if not tokenizer.chat_template:
        generation = generate(model, tokenizer, prompt := encode_prompt(tokenizer, text), sampling)
        return text + generation.text, [], trace(loaded, prompt, generation.ids)
    conversation = Conversation(loaded, history)
    reply = conversation.reply(text, sampling)
    shown = "\n\n".join(f"{'You' if m['role'] == 'user' else 'Model'}: {m['content']}" for m in conversation.history)
    return shown, conversation.history, trace(loaded, reply.prompt, reply.ids)


def make_page(loaded: Loaded) -> gr.Blocks:
    config, translator = loaded.model.config, loaded.model.config.is_encoder_decoder
    action = "Translate" if translator else "Chat" if loaded.tokenizer.chat_template else "Continue"
    sampling = SAMPLED if action == "Continue" else GREEDY
    depths = {"decoder": config.num_hidden_layers}
    if translator:
        depths = {"encoder": config.encoder_layers, **depths, "cross": config.decoder_layers}
    layers = [f"{kind} {number}" for kind, depth in depths.items() for number in range(1, depth + 1)]

    def picture(traced: Trace | None, title: str) -> Any:
        return draw_attention([each for each in traced.maps if each.title == title]) if traced else None

    def run(text: str, history: list[Message], title: str, beams: int, *settings: Any) -> tuple[Any, ...]:
        try:
            shown, history, traced = respond(loaded, text, history, beams, Sampling(*settings))
        except UserError as error:
            return f"{error}", history, None, None, [], gr.skip()  # not gr.Error, which would read it as HTML
        table = [[token, *(f"{other}  {share:.0%}" for other, share in best)] for token, best in traced.steps]
        return shown, history, traced, picture(traced, title), table, "" if action == "Chat" else gr.skip()

    with gr.Blocks(title="MiniTF", analytics_enabled=False) as page:
        history, traced = gr.State([]), gr.State()
        with gr.Row():
            with gr.Column(scale=3):
                text = gr.Textbox(label="Input", autofocus=True)
                with gr.Row():
                    go, clear = gr.Button(action, variant="primary"), gr.Button("Start again")
                output = gr.Textbox(label="Output", lines=5, interactive=False)
            with gr.Column(scale=1):
                beams = gr.Slider(
                    1, 8, loaded.model.generation_config.num_beams or 1, step=1, label="Beams", visible=translator
                )
                settings = [
                    gr.Slider(0, 2, sampling.temperature, step=0.05, label="Temperature (0 is greedy)"),
                    gr.Slider(0, 100, sampling.top_k, step=1, label="Top-k (0 is off)"),
                    gr.Slider(0.05, 1, sampling.top_p, step=0.05, label="Top-p"),
                    gr.Slider(1, 512, 64, step=1, label="Most new tokens", visible=not translator),
                ]
        layer = gr.Dropdown(layers, value=layers[-1], label="Layer. Each row of a square shows where a token looks.")
        plot = gr.Plot(label="Attention", format="png", show_label=False)
        headers = ["generated", *(f"choice {rank}" for rank in range(1, CANDIDATES + 1))]
        table = gr.Dataframe(headers=headers, datatype="str", label="Each step's likeliest tokens", interactive=False)

        results = [output, history, traced, plot, table, text]
        gr.on([go.click, text.submit], run, [text, history, layer, beams, *settings], results, api_name="run")
        layer.change(picture, [traced, layer], plot)
        clear.click(lambda: ("", [], None, None, [], ""), None, results)
    return page


def serve(loaded: Loaded, port: int | None) -> tuple[gr.Blocks, str]:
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
