"""`minitf export`."""

from minitf_hub.convert.export import export
from minitf_hub.errors import UserError, command
from minitf_hub.store.layout import GGUF_FILE, first_use
from minitf_train.cli.flags import Export


def run(options: Export) -> None:
    if options.precision != "fp32" and options.format != "ctranslate2":
        raise UserError("--precision is for --format ctranslate2.")
    done = export(
        options.model,
        options.folder,
        options.format,
        options.base,
        options.precision == "int8",
        options.trust_remote_code,
    )
    size = f"{done.bytes / 1e6:,.1f} MB of weights, {done.bytes / done.fp32_bytes:.0%} of their size in fp32"
    llama_cpp = command("llama-completion", "-m", options.folder / GGUF_FILE, "-p", "PROMPT")
    engines = {"gguf": llama_cpp, "llama": command("transformers", "serve", options.folder)}
    use = engines.get(options.format) or first_use(options.folder)
    print(f"Saved in {options.folder}: {size}.\n{done.agreement}\nNext:\n  {use}")
