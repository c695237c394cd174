"""The flags of each command. A field's comment is its help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from minitf_train.recipe import Columns, Recipe, Sources

ModelName = Annotated[Positional[str], arg(metavar="MODEL")]
Base = Annotated[str | None, arg(metavar="MODEL")]
File = Annotated[Path | None, arg(metavar="FILE")]


@dataclass(frozen=True)
class Train(Recipe):
    """Train a translator or a language model, or fine-tune one with --from."""

    # translate, translate-best, tutorial, lm, instruct, or a TOML file. Flags go on top of it.
    recipe: Annotated[str | None, arg(metavar="NAME|FILE")] = None
    # By default, the first free of runs/translate, runs/translate-2, and so on.
    output_dir: Annotated[Path | None, arg(metavar="DIR")] = None
    resume: bool = False  # Go on with the run in --output-dir.
    push_to_hub: Annotated[str | None, arg(metavar="REPO")] = None  # Upload the result. A new repo is private.
    public: bool = False  # With --push-to-hub: make a new repo public.
    report_to: tuple[Literal["tensorboard", "wandb", "trackio"], ...] = ()  # Also send the curves to these.


@dataclass(frozen=True, kw_only=True)
class Reading:
    columns: Columns = None
    encoding: str | None = None  # Needed only for one-byte encodings such as cp1252.
    json: bool = False  # Print the result as JSON.


@dataclass(frozen=True)
class Data(Reading):
    """Show what is read from the sources and what is dropped, and why."""

    sources: Positional[Sources]  # Files, folders, Hub data sets (owner/name:config:split) or tatoeba.
    source_lang: str | None = None  # A code such as zh, en or pt_BR. By default it is read from the data.
    target_lang: str | None = None
    output: File = None  # Write the clean pairs as TSV.


@dataclass(frozen=True)
class Translate:
    """Translate texts or, without any, each line of standard input."""

    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    texts: Annotated[Positional[tuple[str, ...]], arg(metavar="TEXT...")] = ()
    beams: int | None = None  # 1 is greedy. By default, what the model was saved with.
    input: File = None
    output: File = None
    encoding: str | None = None  # Of the input. Needed only for one-byte encodings such as cp1252.
    base: Base = None  # An adapter's base model, if it has moved.


@dataclass(frozen=True, kw_only=True)
class Writing:
    top_k: int = 0  # Choose among this many likeliest tokens. 0 is all of them.
    top_p: float = 0.95  # Choose among the likeliest tokens that together have this probability.
    seed: int | None = None  # The same seed gives the same text.
    max_new_tokens: int = 256
    base: Base = None  # An adapter's base model, if it has moved.


@dataclass(frozen=True)
class Generate(Writing):
    """Continue a text with a language model."""

    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    prompt: Annotated[Positional[str], arg(metavar="PROMPT")] = ""
    temperature: float = 0.8  # 0 always takes the likeliest token.
    input: File = None  # A prompt on each line. The result is a line of JSON for each.
    output: File = None
    encoding: str | None = None  # Of the input. Needed only for one-byte encodings such as cp1252.


@dataclass(frozen=True)
class Chat(Writing):
    """Answer a message or, without one, each line of standard input as one conversation."""

    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    message: Annotated[Positional[str | None], arg(metavar="MESSAGE")] = None
    docs: Annotated[Path | None, arg(metavar="DIR")] = None  # Answer from this folder's text and Markdown files.
    encoding: str | None = None  # Of the documents and the input. Needed only for one-byte encodings such as cp1252.
    temperature: float = 0.0  # 0 always takes the likeliest token.


@dataclass(frozen=True)
class Import:
    """Turn a Llama-family checkpoint into a MiniTF folder."""

    model: Annotated[Positional[str], arg(metavar="LLAMA_MODEL")]  # A folder or a Hub id.
    folder: Annotated[Positional[Path], arg(metavar="DIR")]


@dataclass(frozen=True)
class Evaluate(Reading):
    """Score a translator with BLEU and chrF, or a language model by its loss."""

    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    data: Sources  # Pairs, text or instructions to score.
    beams: int | None = None  # 1 is greedy. By default, what the model was saved with.
    output: File = None  # Keep source, reference and translation as TSV.
    base: Base = None  # An adapter's base model, if it has moved.


@dataclass(frozen=True)
class Doctor:
    """Examine a run that has finished, has failed or is still going."""

    run: Annotated[Positional[Path], arg(metavar="RUN")]  # Its folder.
    json: bool = False  # Print the findings as JSON.
    output: File = None  # Also write the report, as HTML.


@dataclass(frozen=True)
class Explain:
    """Draw where each attention head looks."""

    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    text: Annotated[Positional[str], arg(metavar="TEXT")]  # A translator translates it, and a language model reads it.
    output: Annotated[Path, arg(metavar="FILE.png")]  # Or .svg or .pdf.
    kind: Literal["encoder", "decoder", "cross"] | None = None  # Only this kind of attention.
    layers: tuple[int, ...] = ()  # Only these layers, counted from 1.
    base: Base = None  # An adapter's base model, if it has moved.


@dataclass(frozen=True)
class Demo:
    """Serve a page on which to try a model and look inside it. Only this machine can reach it."""

    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    port: int | None = None  # By default, the first free one from 7860.
    base: Base = None  # An adapter's base model, if it has moved.


@dataclass(frozen=True)
class Push:
    """Upload a model or an adapter to the Hugging Face Hub."""

    model: ModelName  # A folder.
    repo: Annotated[Positional[str], arg(metavar="REPO")]  # owner/name, or a name under your own account.
    public: bool = False  # Make a new repo public.
    base: Base = None  # The Hub id of an adapter's base model, if it was trained from a folder.


@dataclass(frozen=True)
class Export:
    """Write a model in another form."""

    model: ModelName  # A folder or a Hub id, of a model or an adapter.
    folder: Annotated[Positional[Path], arg(metavar="DIR")]
    format: Literal["merged", "int8", "int4", "ctranslate2", "gguf"]  # An adapter is merged with its base first.
    precision: Literal["fp32", "int8"] = "fp32"  # Of a ctranslate2 export.
    base: Base = None  # An adapter's base model, if it has moved.
