"""`minitf import`."""

from minitf_hub.convert.importing import import_model
from minitf_hub.store.layout import first_use
from minitf_train.cli.flags import Import


def run(options: Import) -> None:
    imported, difference = import_model(options.model, options.folder, options.target_lang)
    parameters = imported.model.num_parameters()
    print(f"Saved {parameters:,} parameters in {options.folder}.")
    agreement = f"within {difference:.0e} of" if difference else "exactly"
    print(f"The logits are {agreement} the original's.")
    print(f"Next:\n  {first_use(options.folder)}")
