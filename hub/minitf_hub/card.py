"""The model card. It holds counts, scores and public ids, and never a user's sentences, file names or paths."""

from pathlib import Path
from typing import Any

import langcodes
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from minitf_hub.layout import CARD_FILE
from minitf_hub.loading import Loaded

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
}
QUANTIZED = "It is quantized, and needs the library that did that. Any scores below are from before it was."
PIPELINE = (
    'Prefer `pipeline("translation", model=model_id, trust_remote_code=True)`. It also splits sentences, keeps '
    "numbers, names, tags and placeholders exactly, and looks rare words up if the model has a dictionary."
)
UNITS = {"translate": "pairs", "lm": "tokens", "instruct": "instructions"}
SNIPPET = """```python
from transformers import AutoTokenizer
from {library} import {auto_class}

{this_folder}
tokenizer = AutoTokenizer.from_pretrained(model_id, trust_remote_code=True)
model = {auto_class}.from_pretrained(model_id, trust_remote_code=True)

inputs = {inputs}
print(tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True))
```"""


def write_card(folder: Path, loaded: Loaded, results: dict[str, Any] | None, base: Loaded | None, **form: Any) -> None:
    (folder / CARD_FILE).write_text(str(make_card(loaded, results, base, **form)), encoding="utf-8")


def make_card(
    loaded: Loaded,
    results: dict[str, Any] | None,
    base: Loaded | None,
    engine: str | None = None,
    quantized: bool = False,
) -> ModelCard:
    """`results` is a run's results.json, if the model came from one. `base` is the model that it was made from."""
    config, is_adapter = loaded.model.config, loaded.base is not None
    languages = [code for code in loaded.languages if code] if config.is_encoder_decoder else []
    names = " to ".join(langcodes.get(code).display_name() for code in languages)
    kind = f"{names} translator".strip() if config.is_encoder_decoder else "language model"
    title = f"MiniTF {kind}{' (LoRA adapter)' if is_adapter else ''}"
    datasets = results["data"]["datasets"] if results else credited_datasets(base.folder) if base else []

    origin = origin_of(base) if base else None
    data = ModelCardData(
        language=[code.split("-")[0] for code in languages] or None,
        library_name=engine or ("peft" if is_adapter else "transformers"),
        pipeline_tag="translation" if config.is_encoder_decoder else "text-generation",
        tags=["minitf", *(["lora"] if is_adapter else [])],
        datasets=datasets or None,
        base_model=origin if not is_adapter or (base and base.revision) else None,
        model_name=title,
        eval_results=listed_scores(results["test"]) if results and not quantized else None,
        license=card_field(base.folder, "license") if base else None,
    )
    example = EXAMPLES.get(languages[0].split("-")[0], "Your sentence") if languages else "Once upon a time"
    peft_class = "AutoPeftModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoPeftModelForCausalLM"
    snippet = SNIPPET.format(
        library="peft" if is_adapter else "transformers",
        auto_class=peft_class if is_adapter else "AutoModel",
        this_folder=THIS_FOLDER,
        inputs=CHAT if loaded.tokenizer.chat_template else f'tokenizer("{example}", return_tensors="pt")',
    ).replace("AutoTokenizer\nfrom transformers import AutoModel", "AutoModel, AutoTokenizer")
    sections = [
        f"# {title}",
        f"A small Transformer of {sum(weight.numel() for weight in loaded.model.parameters()):,} parameters.",
        *([f"Made from {hub_link(origin)}; see its licence."] if origin else []),
        "## Use",
        ENGINES[engine] if engine else snippet,
        *([PIPELINE] if config.is_encoder_decoder and not engine and not is_adapter else []),
        *([QUANTIZED] if quantized else []),
        *(["## Data", describe_data(datasets, results)] if datasets or results else []),
        *([dictionary.credit] if (dictionary := getattr(loaded.tokenizer, "dictionary", None)) else []),
        *(["## Scores", describe_scores(results)] if results else []),
        "## Limits",
        f"It takes at most {config.max_position_embeddings} tokens at a time, and knows only the kind of text that it "
        "was trained on. It can drop or invent words while sounding fluent, and can repeat its "
        "training sentences. Have a person check anything that matters.",
    ]
    return ModelCard(f"---\n{data.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n")


def origin_of(base: Loaded) -> str | None:
    """The Hub model that `base` is, or that its card says it was made from. Only our own cards never name a path."""
    if base.revision:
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
    credits += ["The author's own data, which isn't included."] * results["data"]["own_data"]
    summary = (
        f"{'Fine-tuned' if 'test_before' in results else 'Trained'} on {results['data']['train']:,} "
        f"{UNITS[results.get('task', 'translate')]} for {results['train_seconds'] / 60:.1f} minutes "
        f"({results['hardware']}). The model has learned from:\n"
    )
    return "\n".join([summary, *(f"- {credit}" for credit in credits)])


def listed_scores(test: dict[str, Any]) -> list[EvalResult]:
    if "bleu" in test:
        return [EvalResult("translation", "test", "Test pairs", name, test[name]) for name in ("bleu", "chrf")]
    names = [name for name in ("loss", "perplexity", "bits_per_byte") if name in test]
    return [EvalResult("text-generation", "held-out", "Held-out data", name, test[name]) for name in names]


def describe_scores(results: dict[str, Any]) -> str:
    test = results["test"]
    if "bits_per_byte" in test:
        text = "a separate test text" if results["data"]["test_is_given"] else "the validation text"
        figures = "loss {loss:.3f}, perplexity {perplexity:.1f}, and {bits_per_byte:.3f} bits per byte".format(**test)
        return f"On {test['tokens']:,} tokens of {text}: {figures}."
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
    path = folder / CARD_FILE
    return ModelCard.load(path, ignore_metadata_errors=True).data.get(name) if path.exists() else None
