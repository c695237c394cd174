"""The task that each value of a recipe's `task` stands for."""

from minitf_train.tasks.instruction.instruction_task import InstructionTask
from minitf_train.tasks.language_model.lm_task import LanguageModelTask
from minitf_train.tasks.seq2seq import Seq2SeqTask
from minitf_train.tasks.task import Task
from minitf_train.tasks.translation.translation_task import TranslationTask

TASKS: dict[str, Task] = {
    "translate": TranslationTask(),
    "lm": LanguageModelTask(),
    "instruct": InstructionTask(),
    "seq2seq": Seq2SeqTask(),
}
