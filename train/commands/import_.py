"""`minitf import`."""

from minitf_hub.convert.llama import import_llama
from minitf_train.next_steps import first_use
from minitf_train.options import Import


def run(options: Import) -> None:
    imported, difference = import_llama(options.model, options.folder)
    weights = imported.model.num_parameters()
    print(f"Saved {weights:,} weights in {options.folder}. The logits are within {difference:.0e} of the original's.")
    print(f"Next:\n  {first_use(options.folder)}")
