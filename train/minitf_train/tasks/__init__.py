"""Translation, language modelling and instruction tuning, behind the protocol in `task.py`."""

from minitf_train.tasks.instruction import InstructionTask
from minitf_train.tasks.language_model import LanguageModelTask
from minitf_train.tasks.task import Task
from minitf_train.tasks.translation import TranslationTask

TASKS: dict[str, Task] = {"translate": TranslationTask(), "lm": LanguageModelTask(), "instruct": InstructionTask()}
