"""Instruction tuning: a pretrained language model learns to answer, and to stop."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.console import say
from minitf_hub.corpus.sources import with_roles
from minitf_hub.errors import UserError
from minitf_hub.formats.registry import RECORD_SUFFIXES
from minitf_hub.inference.generation import generate
from minitf_hub.inference.prompts import REASONING, add_chat_template, encode_chat
from minitf_hub.inference.sampling import GREEDY
from minitf_hub.inference.torch_engine import TorchEngine
from minitf_hub.store.saved_model import SavedModel
from minitf_train.data.split import share_in, split
from minitf_train.recipes.schema import Recipe
from minitf_train.tasks.causal import CausalTask, context_of, held_out_loss, refuse_a_translator
from minitf_train.tasks.instruction.dialogues import Dialogue, read_instructions
from minitf_train.tasks.instruction.instruction_dataset import InstructionDataset
from minitf_train.tasks.task import QUESTIONS, ROWS, SLACK, Answer, Data, Encoded, Excerpt, Scores, pick

REPLIES = 20
NEEDS_A_BASE = "--recipe instruct teaches a pretrained language model. Name it with --from MODEL."

Dialogues = Sequence[Dialogue]


class InstructionTask(CausalTask):
    unit = "records"
    next_step = "minitf demo {}"
    chats = True
    history_note = "The answers are greedy, taking the likeliest token each time."
    legend = (
        "The loss is how surprised the model is by each token of answers that it never saw, so lower is better. Hold "
        "it against the loss before tuning. It doesn't say whether the answers are true: read the samples."
    )

    def read(self, recipe: Recipe, base: SavedModel | None) -> Data[Dialogues]:
        if not base:
            raise UserError(NEEDS_A_BASE)
        refuse_a_translator(base, recipe)
        sources = with_roles(recipe.data, recipe.valid, recipe.test, RECORD_SUFFIXES)
        parts = {
            key: read_instructions(names, recipe.columns or (), recipe.encoding, key) for key, names in sources.items()
        }
        data = parts["data"]
        valid = parts["valid"].conversations if "valid" in parts else None
        test = parts["test"].conversations if "test" in parts else None
        splits = split(data.conversations, valid, test, Dialogue.keys, recipe.split, data.drops)
        if (reasoned := data.count_reasoning()) and REASONING not in str(base.tokenizer.chat_template):
            say(f"{reasoned:,} answers have a {REASONING}. It is left out: the chat template has no place for it.")
        identity = {key: part.digest() for key, part in parts.items()}
        return Data(
            splits, identity, data._replace(conversations=list(splits.test)).digest(), data.datasets, data.drops
        )

    def train_tokenizer(self, recipe: Recipe, data: Data[Dialogues]) -> PreTrainedTokenizerFast:
        raise UserError(NEEDS_A_BASE)

    def encode(
        self,
        recipe: Recipe,
        data: Data[Dialogues],
        tokenizer: PreTrainedTokenizerFast,
        positions: int | None,
        scratch: Path,
    ) -> Encoded[InstructionDataset]:
        add_chat_template(tokenizer)
        context = context_of(recipe, positions)
        parts = (data.splits.train, data.splits.valid, data.splits.test)
        train, valid, test = (InstructionDataset(part, tokenizer, context, data.drops) for part in parts)
        counts = {"train": len(train.conversations), "valid": len(valid.conversations), "test": len(test.conversations)}
        if not all(counts.values()) or 2 * counts["train"] < len(data.splits.train):
            raise UserError(
                f"Only {sum(counts.values()):,} of {sum(map(len, parts)):,} records are usable:{data.drops}\n"
                "Use shorter records, or a model that was pretrained with BPE and a larger "
                "--model.max-position-embeddings. Where the model has more positions, raise --batch.context."
            )
        say(f"As the model sees them:\n  {tokenizer.decode(train.examples[0][0].tolist())[:400]!r}")
        excerpt = Excerpt(
            rows=[("", each.messages[-1]["content"], "") for each in pick(train.conversations, ROWS)],
            questions=[each.messages for each in pick(valid.conversations, QUESTIONS // 2)],
        )
        return Encoded(train, valid, {"valid": valid, "test": test}, counts, excerpt)

    def sample(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, questions: Sequence[Any]
    ) -> list[Answer]:
        """A question is a conversation, with its last answer."""
        add_chat_template(tokenizer)
        answers = []
        for messages in questions:
            prompt = encode_chat(tokenizer, messages[:-1], to_answer=True)
            usual = len(encode_chat(tokenizer, messages)) - len(prompt)
            room = min(2 * usual + SLACK, model.config.max_position_embeddings - len(prompt))
            reply = generate(TorchEngine(model, tokenizer), prompt, replace(GREEDY, max_new_tokens=room))
            answers.append(
                Answer(messages[-2]["content"], reply.text.strip(), not reply.finished, messages[-1]["content"])
            )
        return answers

    def score(
        self, loaded: SavedModel, held_out: InstructionDataset, with_samples: bool = False
    ) -> tuple[Scores, list[Answer]]:
        nats, tokens = held_out_loss(loaded.model, held_out)
        scores: Scores = {"loss": round(nats / tokens, 4), "tokens": tokens, "records": len(held_out.conversations)}
        if not with_samples:
            return scores, []
        asked = [each.messages for each in held_out.conversations[:REPLIES]]  # only a few, since generating is slow
        answers = self.sample(loaded.model, loaded.tokenizer, asked)
        return scores | {"replies": len(answers), "unfinished": sum(a.overran for a in answers)}, answers

    def share_trained_on(self, train: Dialogues, given: Dialogues) -> float:
        return share_in(train, given, Dialogue.keys)

    def describe(self, recipe: Recipe) -> str:
        return "A language model, tuned to answer"

    def summarise(self, scores: Scores) -> str:
        line = "loss {loss:.3f} on the answers of {records:,} records".format(**scores)
        if "replies" in scores:
            line += f"; {scores['replies'] - scores['unfinished']} of {scores['replies']} replies ended by themselves"
        return line
