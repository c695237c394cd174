"""`minitf train`."""

from typing import Any

from minitf_hub.console import is_main_process, show
from minitf_hub.errors import command
from minitf_hub.store.layout import ADAPTER_CONFIG, first_use
from minitf_train import train
from minitf_train.folder import REPORT_FILE


def run(arguments: dict[str, Any]) -> None:
    finished = train(**arguments)
    if not is_main_process():
        return
    from minitf_train.tasks.by_name import TASKS

    folder, steps = finished.folder, [first_use(finished.folder)]
    if (folder / ADAPTER_CONFIG).exists():
        steps.append(command("minitf", "export", folder, f"{folder}-merged", "--format", "merged"))
    else:
        steps.append(TASKS[finished.results["task"]].next_step.format(command(folder)))
        steps += [] if arguments.get("push_to_hub") else [command("minitf", "push", folder, "my-model")]
    show(f"{finished.summary}\nThe curves and the samples are in {folder / REPORT_FILE}\n")
    print(f"\nSaved in {folder}. Next:", *steps, sep="\n  ")
