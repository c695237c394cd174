"""The model card. It holds counts, scores and public ids, and never a user's sentences, file names or paths."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import langcodes
import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from minitf_hub.errors import UserError, in_full
from minitf_hub.formats.text_files import read_json, read_text
from minitf_hub.remote import is_public
from minitf_hub.store.kinds import TRANSLATOR
from minitf_hub.store.layout import CARD_FILE, RESULTS_FILE
from minitf_hub.store.saved_model import SavedModel

THIS_FOLDER = 'model_id = "."  # this folder'
TATOEBA = (
    "Mandarin-English sentences by the contributors of [Tatoeba](https://tatoeba.org), under "
    "[CC BY 2.0 FR](https://creativecommons.org/licenses/by/2.0/fr/). Keep this credit when you share the model."
)
EXAMPLES = {"zh": "我们明天去图书馆。", "en": "We are going to the library tomorrow."}
CHAT = """tokenizer.apply_chat_template(
    [{"role": "user", "content": "What is the capital of France?"}], add_generation_prompt=True, return_tensors="pt"
)"""
ENGINES = {
    "ctranslate2": "Give this folder to `minitf translate` or `minitf generate`, or to CTranslate2 itself.",
    "gguf": "Give `model.gguf` to llama.cpp.",
    "llama": "It needs no remote code. Give it to `AutoModelForCausalLM`, `transformers serve` or vLLM.",
}
QUANTIZED = "It is quantized, and needs the library that did that. Any scores below are from before it was."
PIPELINE = (
    "The pipeline splits sentences, keeps numbers, names, tags and placeholders exactly, and looks rare words up if "
    "the model has a dictionary. A plain `generate` does none of that, and translates one sentence from what the "
    "model has learned:"
)
PIPELINE_SNIPPET = """```python
from transformers import pipeline

{this_folder}
translator = pipeline("translation", model=model_id, trust_remote_code=True)
print(translator("{example}")[0]["translation_text"])
```"""
LIMITS = (
    "It takes at most {} tokens at a time, and knows only the kind of text that it was trained on. It can drop or "
    "invent words while sounding fluent, and can repeat its training sentences. Have a person check anything that "
    "matters."
)
UNITS = {"translate": "pairs", "seq2seq": "pairs", "lm": "tokens", "instruct": "instructions"}
SNIPPET = """```python
from transformers import AutoTokenizer
from {library} import {auto_class}

{this_folder}
tokenizer = AutoTokenizer.from_pretrained(model_id, trust_remote_code=True)
model = {auto_class}.from_pretrained(model_id, trust_remote_code=True)

inputs = {inputs}
print(tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True))
```"""


class Card(NamedTuple):
    """What we have to say of a model."""

    metadata: dict[str, Any]
    paragraphs: dict[str, str]  # by subject, in their order; empty where there is nothing to say

    def render(self) -> ModelCard:
        return with_metadata(self.metadata, "\n\n".join(filter(None, self.paragraphs.values())))

    def save(self, folder: Path, earlier: "tuple[Card, ModelCard | None] | None" = None) -> None:
        """`earlier` is what we said of the model that this one replaces, and that card as its owner has left it."""
        ours, theirs = earlier or (None, None)
        card = (
            self.update(ours, theirs)
            if ours and theirs and "minitf" in (theirs.data.get("tags") or ())
            else self.render()
        )
        (folder / CARD_FILE).write_text(str(card), encoding="utf-8")

    def update(self, ours: "Card", theirs: ModelCard) -> ModelCard:
        """A three-way merge. Only what we wrote, and what has changed since, is replaced."""
        metadata, text, at = theirs.data.to_dict(), re.sub(r'model_id = "[^"\n]*/[^"\n]*"', THIS_FOLDER, theirs.text), 0
        for key in self.metadata | ours.metadata:
            if metadata.get(key) == ours.metadata.get(key) or key == "model-index":
                metadata[key] = self.metadata.get(key)
        for subject, new in self.paragraphs.items():
            old = ours.paragraphs[subject]
            if old and (found := text.find(f"{old}\n")) >= 0:
                text, at = text[:found] + new + text[found + len(old) :], found + len(new)
            elif new and new != old:
                text, at = f"{text[:at]}\n\n{new}{text[at:]}", at + 2 + len(new)
        return with_metadata(metadata, text.strip())


def with_metadata(metadata: dict[str, Any], text: str) -> ModelCard:
    header = yaml.safe_dump(
        {key: value for key, value in metadata.items() if value}, sort_keys=False, allow_unicode=True
    )
    return ModelCard(f"---\n{header}---\n\n{text}\n", ignore_metadata_errors=True)


def read_card(folder: Path) -> ModelCard | None:
    if not (path := folder / CARD_FILE).exists():
        return None
    try:
        return ModelCard(read_text(path).replace("\r\n", "\n") + "\n", ignore_metadata_errors=True)
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise UserError(f"{path}: the YAML between the --- lines at its top is broken: {in_full(error)}.") from None


def current_card(loaded: SavedModel, base: SavedModel | None) -> tuple[Card, ModelCard | None]:
    """What we would have written for a saved model, and what its folder holds."""
    return make_card(loaded, read_results(loaded.folder), base), read_card(loaded.folder)


def read_results(folder: Path) -> dict[str, Any] | None:
    return read_json(folder / RESULTS_FILE) if (folder / RESULTS_FILE).exists() else None


def make_card(
    loaded: SavedModel,
    results: dict[str, Any] | None,
    base: SavedModel | None,
    engine: str | None = None,
    quantized: bool = False,
) -> Card:
    """`results` is a run's results.json, if the model came from one. `base` is the model that it was made from."""
    kind = loaded.kind
    is_adapter = loaded.base is not None
    languages = [code for code in loaded.languages if code not in (None, "", "und")]
    is_verbatim = getattr(loaded.tokenizer, "verbatim", False)
    direction = " to ".join(langcodes.get(code).display_name() for code in languages)
    noun = "sequence-to-sequence model" if is_verbatim else kind.noun
    title = " ".join(filter(None, ["MiniTF", direction, noun, "(LoRA adapter)" if is_adapter else ""]))
    datasets = results["data"]["datasets"] if results else credited_datasets(base.folder) if base else []

    origin = origin_of(base) if base else None
    data = ModelCardData(
        language=[code.split("-")[0] for code in languages] or None,
        library_name=engine if engine in ("ctranslate2", "gguf") else ("peft" if is_adapter else "transformers"),
        pipeline_tag=kind.pipeline_tag,
        tags=["minitf", *(["lora"] if is_adapter else [])],
        datasets=datasets or None,
        base_model=origin if not is_adapter or (base and base.revision) else None,
        model_name=title,
        eval_results=listed_scores(results["test"]) if results and not quantized else None,
        license=card_field(base.folder, "license") if base else None,
    )
    example = "Your text" if kind is TRANSLATOR else "Once upon a time"
    if languages:
        example = EXAMPLES.get(languages[0].split("-")[0], "Your sentence")
    snippet = SNIPPET.format(
        library="peft" if is_adapter else "transformers",
        auto_class=kind.peft_class if is_adapter else "AutoModel",
        this_folder=THIS_FOLDER,
        inputs=CHAT if loaded.tokenizer.chat_template else f'tokenizer("{example}", return_tensors="pt")',
    ).replace("AutoTokenizer\nfrom transformers import AutoModel", "AutoModel, AutoTokenizer")
    has_pipeline = kind is TRANSLATOR and not (engine or is_adapter or is_verbatim)
    dictionary = getattr(loaded.tokenizer, "dictionary", None)
    paragraphs = {
        "title": f"# {title}",
        "size": f"A small Transformer of {sum(weight.numel() for weight in loaded.model.parameters()):,} parameters.",
        "origin": f"Made from {hub_link(origin)}; see its licence." if origin else "",
        "use": "## Use",
        "safe use": PIPELINE_SNIPPET.format(this_folder=THIS_FOLDER, example=example) if has_pipeline else "",
        "pipeline": PIPELINE if has_pipeline else "",
        "snippet": ENGINES[engine] if engine else snippet,
        "quantized": QUANTIZED if quantized else "",
        "data": "## Data" if datasets or results else "",
        "credits": describe_data(datasets, results),
        "dictionary": dictionary.credit if dictionary else "",
        "scores": "## Scores" if results else "",
        "figures": describe_scores(results) if results else "",
        "limits": "## Limits",
        "warning": LIMITS.format(loaded.model.config.max_position_embeddings),
    }
    return Card(data.to_dict(), paragraphs)


def origin_of(base: SavedModel) -> str | None:
    """The Hub model that `base` is, or that its card says it was made from. Only our own cards never name a path."""
    if base.revision and is_public(base.name, "model"):
        return base.name
    return card_field(base.folder, "base_model") if "minitf" in (card_field(base.folder, "tags") or ()) else None


def hub_link(repo: str, section: str = "") -> str:
    return f"[{repo}](https://huggingface.co/{section}{repo})"


def describe_data(datasets: list[str], results: dict[str, Any] | None) -> str:
    credits = [
        TATOEBA if name == "tatoeba" else f"{hub_link(name, 'datasets/')}; see its licence and credit."
        for name in datasets
    ]
    if results is None:
        return "\n".join(f"- {credit}" for credit in credits)
    if results["data"]["own_data"]:
        credits.append("The author's own data, which isn't included.")
    summary = (
        f"{'Fine-tuned' if 'test_before' in results else 'Trained'} on {results['data']['train']:,} "
        f"{UNITS[results.get('task', 'translate')]} for {results['train_seconds'] / 60:.1f} minutes "
        f"({results['hardware']}). The model has learned from:\n"
    )
    return "\n".join([summary, *(f"- {credit}" for credit in credits)])


def listed_scores(test: dict[str, Any]) -> list[EvalResult]:
    if "bleu" in test:
        return [EvalResult("translation", "test", "Test pairs", name, test[name]) for name in ("bleu", "chrf")]
    names = [name for name in ("loss", "perplexity", "bits_per_byte", "exact_match") if name in test]
    return [EvalResult("text-generation", "held-out", "Held-out data", name, test[name]) for name in names]


def describe_scores(results: dict[str, Any]) -> str:
    test = results["test"]
    if "bits_per_byte" in test:
        text = (
            "a separate test text"
            if results["data"]["test_is_given"]
            else "the validation text, which also chose the checkpoint"
        )
        figures = "loss {loss:.3f}, perplexity {perplexity:.1f}, and {bits_per_byte:.3f} bits per byte".format(**test)
        return f"On {test['tokens']:,} tokens of {text}: {figures}."
    if "exact_match" in test:
        return f"On {test['pairs']:,} held-out inputs: {test['exact_match']:.1%} exact matches."
    if "records" in test:
        return f"On the answers to {test['records']:,} held-out instructions: loss {test['loss']:.3f}."
    origin = "a separate test set" if results["data"]["test_is_given"] else "the same data as the training pairs"
    return (
        f"On {test['pairs']:,} pairs from {origin}, none of whose sentences this run trained on.\n\n"
        f"- BLEU {test['bleu']:.1f} (sacreBLEU `{test['bleu_signature']}`)\n"
        f"- chrF {test['chrf']:.1f} (sacreBLEU `{test['chrf_signature']}`)"
    )


def credited_datasets(folder: Path) -> list[str]:
    """The data sets in a model's card. What is made from that model owes them credit too."""
    datasets = card_field(folder, "datasets")
    return [datasets] if isinstance(datasets, str) else list(datasets or [])


def card_field(folder: Path, name: str) -> Any:
    card = read_card(folder)
    return card.data.get(name) if card else None
