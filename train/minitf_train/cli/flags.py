"""The flags of each command, and how they are read. A field's comment is its help."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import Positional, UseAppendAction, arg

from minitf_hub.errors import UserError
from minitf_hub.inference.sampling import GREEDY, SAMPLED, Sampling
from minitf_train.recipes.request import starting_recipe
from minitf_train.recipes.schema import Columns, Recipe, Sources, TaskName

ModelName = Annotated[Positional[str], arg(metavar="MODEL")]
Base = Annotated[str | None, arg(metavar="MODEL")]
Device = Annotated[Literal["cpu", "cuda", "mps", "xpu"] | None, arg(help="By default a GPU, if there is one.")]
Trust = Annotated[bool, arg(help="Run the model's own .py files, and not the installed ones.")]
Memories = Annotated[
    tuple[str, ...], arg(metavar="FILE...", help="Approved translations, in any form that --data takes.")
]
File = Annotated[Path | None, arg(metavar="FILE")]


@dataclass(frozen=True)
class Training(Recipe):
    # translate, translate-best, tutorial, lm, instruct, seq2seq, or a TOML file. Flags go on top of it.
    recipe: Annotated[str | None, arg(metavar="NAME|FILE")] = None
    device: Device = None
    trust_remote_code: Trust = False


@dataclass(frozen=True)
class Sweep(Training):
    """Train every combination of some settings with several seeds, and say which of them really differ."""

    # A setting and its values, such as model.positions=rotary,none. Repeat the flag for a grid.
    vary: Annotated[UseAppendAction[tuple[str, ...]], arg(metavar="KEY=A,B...")] = ()
    seeds: int = 1  # How many runs each combination gets. It takes 2 or more to tell a difference from luck.
    output_dir: Annotated[Path | None, arg(metavar="DIR")] = None  # The same command goes on where it stopped.


@dataclass(frozen=True)
class Exercises:
    """Write short functions for you to fill in, or check them."""

    folder: Annotated[Positional[Path], arg(metavar="DIR")]
    check: bool = False  # Say which pass, and exit with 1 until all do.
    model: Annotated[str | None, arg(metavar="MODEL")] = None  # To run on your functions. By default, runs/translate.


@dataclass(frozen=True)
class Train(Training):
    """Train a translator or a language model, or fine-tune one with --from."""

    # By default, the first free of runs/translate, runs/translate-2, and so on.
    output_dir: Annotated[Path | None, arg(metavar="DIR")] = None
    resume: bool = False  # Resume the run in --output-dir.
    push_to_hub: Annotated[str | None, arg(metavar="REPO")] = None  # Upload the result. A new repo is private.
    public: bool = False  # With --push-to-hub: make a new repo public, or upload to one that is.
    report_to: tuple[Literal["tensorboard", "wandb", "trackio"], ...] = ()  # Also send the curves to these.


@dataclass(frozen=True)
class RecipeChoice:
    """Those of `Train`'s flags that say which recipe the others go on top of."""

    recipe: str | None = None
    base: Annotated[str | None, arg(name="from")] = None
    output_dir: Path | None = None
    resume: bool = False
    lora: bool = False


@dataclass(frozen=True, kw_only=True)
class Reading:
    columns: Columns = None
    encoding: str | None = None  # Such as cp1252. Needed only if it can't be detected.
    json: bool = False  # Print the result as JSON.


@dataclass(frozen=True)
class Data(Reading):
    """Show what is read from the sources and what is dropped, and why."""

    sources: Positional[Sources]  # Files, folders, Hub data sets (owner/name:config:split) or tatoeba.
    recipe: TaskName = "translate"  # Whether they hold pairs, text, instructions, or inputs and outputs.
    source_lang: str | None = None  # A code such as zh, en or pt_BR. By default it is read from the data.
    target_lang: str | None = None
    output: File = None  # Write the clean pairs as TSV, or any other data as JSON Lines.


@dataclass(frozen=True)
class UsesModel:
    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    base: Base = field(default=None, kw_only=True)  # An adapter's base model, if it has moved.
    device: Device = field(default=None, kw_only=True)
    trust_remote_code: Trust = field(default=False, kw_only=True)

    def loading(self) -> dict[str, Any]:
        return {"base": self.base, "device": self.device, "trust_remote_code": self.trust_remote_code}


@dataclass(frozen=True)
class Translate(UsesModel):
    """Translate texts, standard input, or a file: plain, PO, XLIFF, SRT, WebVTT, Markdown, HTML, CSV, TSV or xlsx."""

    texts: Annotated[Positional[tuple[str, ...]], arg(metavar="TEXT...")] = ()
    beams: int | None = None  # 1 is greedy. By default, what the model was saved with.
    temperature: float | None = None  # Draw each token at random, in place of beam search. Higher is more daring.
    top_k: int | None = None  # Draw among this many likeliest tokens.
    top_p: float | None = None  # Draw among the likeliest tokens that together have this probability.
    seed: int | None = None  # The same seed draws the same translations.
    input: File = None
    output: File = None
    glossary: File = None  # Terms that are always translated as this file says: TSV, CSV, xlsx or TBX.
    memory: Memories = ()
    columns: Annotated[
        Columns, arg(metavar="SOURCE [TARGET]", help="Of a table: the one to translate, and the one to fill.")
    ] = None
    json: bool = False  # Print an object for each line, with its text, score and warnings.
    encoding: str | None = None  # Such as cp1252: of the input, and of a glossary or memory that isn't in Unicode.


@dataclass(frozen=True, kw_only=True)
class Generating(UsesModel):
    top_k: int = GREEDY.top_k  # Choose among this many likeliest tokens. 0 is all of them.
    top_p: float = GREEDY.top_p  # Choose among the likeliest tokens that together have this probability.
    seed: int | None = None  # The same seed gives the same text.
    max_new_tokens: int = GREEDY.max_new_tokens

    def sampling(self) -> Sampling:
        return Sampling(**{name: getattr(self, name) for name in vars(GREEDY)})


@dataclass(frozen=True)
class Generate(Generating):
    """Continue a text with a language model."""

    prompt: Annotated[Positional[str], arg(metavar="PROMPT")] = ""
    temperature: float = SAMPLED.temperature  # 0 always takes the likeliest token.
    input: File = None  # A prompt on each line. The result is a line of JSON for each.
    output: File = None
    encoding: str | None = None  # Of the input, such as cp1252. Needed only if it can't be detected.


@dataclass(frozen=True)
class Chat(Generating):
    """Answer a message or, without one, each line of standard input as one conversation."""

    message: Annotated[Positional[str | None], arg(metavar="MESSAGE")] = None
    docs: Annotated[Path | None, arg(metavar="DIR")] = None  # Answer from this folder's text and Markdown files.
    encoding: str | None = None  # Of the documents and the input, such as cp1252. Needed only if it can't be detected.
    think: bool = False  # Let a model such as Qwen3 reason before it answers.
    temperature: float = GREEDY.temperature  # 0 always takes the likeliest token.


@dataclass(frozen=True)
class Import:
    """Turn a Marian translator, GPT-2 or a Llama-family language model into a MiniTF folder."""

    model: Annotated[Positional[str], arg(metavar="MODEL")]  # A folder or a Hub id.
    folder: Annotated[Positional[Path], arg(metavar="DIR")]
    target_lang: str | None = None  # For a Marian model that writes several languages: the one that you want.


@dataclass(frozen=True)
class Evaluate(UsesModel, Reading):
    """Score a translator with BLEU and chrF, or a language model by its loss."""

    data: Sources  # Pairs, text or instructions to score.
    beams: int | None = None  # 1 is greedy. By default, what the model was saved with.
    output: File = None  # Keep source, reference and translation as TSV.


@dataclass(frozen=True)
class Doctor:
    """Examine a run that has finished, has failed or is still going."""

    run: Annotated[Positional[Path], arg(metavar="RUN")]  # Its folder.
    json: bool = False  # Print the findings as JSON.
    output: File = None  # Also write the report, as HTML.
    device: Device = None
    trust_remote_code: Trust = False


@dataclass(frozen=True)
class Compare:
    """Lay runs side by side: the settings that differ, the scores, and whether their difference could be chance."""

    runs: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN RUN...")]  # The first is the baseline.
    output: Annotated[Path | None, arg(metavar="FILE.html")] = None  # Also write a page with curves and samples.


@dataclass(frozen=True)
class Explain(UsesModel):
    """Follow one text through a model: its tokens, vectors, attention and each step of decoding."""

    # A translator translates it, and a language model continues it.
    text: Annotated[Positional[str], arg(metavar="TEXT")]
    # A page to explore, in place of the text. With .png, .svg or .pdf, a picture of the attention.
    output: Annotated[Path | None, arg(metavar="FILE.html")] = None
    kind: Literal["encoder", "decoder", "cross"] | None = None  # Only this kind of attention.
    layers: tuple[int, ...] = ()  # Only these layers, counted from 1, with every head.


@dataclass(frozen=True)
class Demo(UsesModel):
    """Serve a page on which to try a model and look inside it. Only this machine can reach it."""

    port: int | None = None  # By default, the first free one from 7860.


@dataclass(frozen=True)
class Serve:
    """Serve translators through LibreTranslate's API."""

    models: Annotated[Positional[tuple[str, ...]], arg(metavar="MODEL...")]  # One for each direction.
    port: int = 5000
    host: str = "127.0.0.1"  # Any address that other machines can reach needs an API key.
    api_key: Annotated[str | None, arg(metavar="KEY")] = None  # Or set MINITF_API_KEY, which other users can't see.
    glossary: File = None  # Terms that are always translated as this file says: TSV, CSV, xlsx or TBX.
    memory: Memories = ()
    encoding: str | None = None  # Of a glossary or memory that isn't in Unicode, such as cp1252.
    allow_origins: Annotated[tuple[str, ...], arg(metavar="ORIGIN...")] = ()  # Web pages that may call it (CORS).
    beams: int | None = None  # 1 is greedy. By default, what each model was saved with.
    device: Device = None
    trust_remote_code: Trust = False


@dataclass(frozen=True)
class Push:
    """Upload a model or an adapter to the Hugging Face Hub."""

    model: ModelName  # A folder.
    repo: Annotated[Positional[str], arg(metavar="REPO")]  # owner/name, or a name under your own account.
    public: bool = False  # Make a new repo public, or upload to one that is.
    base: Base = None  # The Hub id of an adapter's base model, if it was trained from a folder.
    trust_remote_code: Trust = False


@dataclass(frozen=True)
class Export:
    """Write a model in another form. This is done on the CPU."""

    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    folder: Annotated[Positional[Path], arg(metavar="DIR")]
    format: Literal["merged", "int8", "int4", "ctranslate2", "gguf", "llama"]  # An adapter is merged first.
    precision: Literal["fp32", "int8"] = "fp32"  # Of a ctranslate2 export.
    trust_remote_code: Trust = False
    base: Base = None  # An adapter's base model, if it has moved.


def parse(command: str, arguments: list[str]) -> Any:
    if command in ("train", "sweep"):
        return parse_training(command, arguments)
    return read_flags(globals()[command.capitalize()], command, arguments)


def read_flags(kind: type, command: str, arguments: list[str], default: object = tyro.MISSING_NONPROP) -> Any:
    # `--data a --data b` would otherwise drop `a` without a word.
    flags = flags_in(arguments)
    for flag in ("--data", "--valid", "--test", "--memory"):
        if flags.count(flag) > 1:
            raise UserError(f"{flag} is given twice. List all the sources after one: {flag} a.tsv b.tsv")
    config = (
        (tyro.conf.DisallowNone,)
        if issubclass(kind, Recipe)
        else (tyro.conf.DisallowNone, tyro.conf.FlagCreatePairsOff)
    )
    return tyro.cli(kind, args=arguments, default=default, prog=f"minitf {command}", config=config)


def parse_training(command: str, arguments: list[str]) -> dict[str, Any]:
    """The arguments of `train()` or `sweep()`. Flags go on top of a recipe, so those that choose it are read first."""
    chosen, _ = tyro.cli(
        RecipeChoice, args=arguments, prog=f"minitf {command}", return_unknown_args=True, add_help=False
    )
    start = starting_recipe(chosen.recipe, bool(chosen.base), chosen.lora, chosen.resume, chosen.output_dir)[1]

    kind = Train if command == "train" else Sweep
    default = replace(kind(**vars(start)), minutes=None, epochs=None, steps=None)
    given, unchanged = asdict(read_flags(kind, command, arguments, default)), asdict(default)
    named = [word.removeprefix("--") for word in flags_in(arguments)]
    return {key: value for key, value in given.items() if value != unchanged[key] or key in named}


def flags_in(arguments: list[str]) -> list[str]:
    return [word.partition("=")[0] for word in arguments if word.startswith("--")]
