"""`minitf export`."""

from minitf_hub.merge import export_merged
from minitf_train.next_steps import first_use
from minitf_train.options import Export


def run(options: Export) -> None:
    difference = export_merged(options.model, options.folder, options.base)
    print(f"Saved in {options.folder}. Its logits are within {difference:.0e} of the original's. Next:")
    print(f"  {first_use(options.folder)}")
