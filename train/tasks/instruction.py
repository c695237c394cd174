"""Instruction tuning: a pretrained language model learns to answer, and to stop."""

from typing import Any

from minitf_hub.errors import UserError
from minitf_hub.prompts import add_chat_template
from minitf_train.console import say
from minitf_train.data.answers import Answers
from minitf_train.data.instructions import hold_out, read_instructions
from minitf_train.doctor.specimen import QUESTIONS, ROWS, spread
from minitf_train.preparation import Encoded, Prepared, Setup
from minitf_train.recipe import Recipe
from minitf_train.samples import reply
from minitf_train.sizing import with_context
from minitf_train.tasks.loss import total_loss

REPLIES, SAMPLES = 20, 5


def prepare(recipe: Recipe, setup: Setup) -> Prepared:
    assert setup.start
    read = {
        key: read_instructions(names, recipe.columns or (), recipe.encoding, key)
        for key, names in (("data", recipe.data), ("valid", recipe.valid), ("test", recipe.test))
        if names
    }
    recipe = with_context(setup.check(recipe, {key: part.digest() for key, part in read.items()}))
    data, tokenizer, context = read["data"], setup.start.tokenizer, recipe.batch.context or 0
    add_chat_template(tokenizer)
    splits = hold_out(data, read.get("valid"), read.get("test"), (recipe.split.valid_pairs, recipe.split.test_pairs))
    examples = {name: Answers(part, tokenizer, context, data.drops) for name, part in splits.items()}

    counts = {name: len(examples[name]) for name in ("train", "valid", "test")}
    if not all(counts.values()) or 2 * counts["train"] < len(splits["train"]):
        raise UserError(
            f"Only {sum(counts.values()):,} of {sum(map(len, splits.values())):,} records are usable:{data.drops}\n"
            "Use shorter records, or a model that was pretrained with BPE and a larger "
            "--model.max-position-embeddings. Where the model has more positions, raise --batch.context."
        )
    sizes = "{train:,} records for training, {valid:,} for validation and {test:,} for the test.".format(**counts)
    say(f"{sizes}{data.drops}")
    train, valid, test = (examples[name] for name in counts)
    say(f"As the model sees them:\n  {tokenizer.decode(train.rows[0][0].tolist())[:400]!r}")
    encoded = Encoded(
        train,
        valid,
        tokens=int(train.lengths.sum()),
        held_out={"valid": valid, "test": test},
        counts=counts | {"dropped": dict(data.drops.counts)},
        datasets=data.datasets,
        rows=[("", each.messages[-1]["content"], "") for each in spread(train.conversations, ROWS)],
        questions=[each.messages for each in spread(valid.conversations, QUESTIONS // 2)],
    )
    return setup.finish(recipe, tokenizer, encoded)


def measure(model: Any, tokenizer: Any, held_out: Answers) -> dict[str, Any]:
    nats, tokens = total_loss(model, held_out)
    return {"loss": round(nats / tokens, 4), "tokens": tokens, "records": len(held_out)}


def test(model: Any, tokenizer: Any, held_out: Answers) -> tuple[dict[str, Any], list[str]]:
    """Writing is slow, so the model replies to only a few of the questions."""
    samples, unfinished = [], 0
    for messages, *_ in held_out.conversations[:REPLIES]:
        written = reply(model, tokenizer, messages)
        unfinished += written.overran
        question, answer = (" ".join(message["content"].split()) for message in messages[-2:])
        samples.append(f"{question}\n  model:     {' '.join(written.text.split())}\n  reference: {answer}")
    return measure(model, tokenizer, held_out) | {"replies": len(samples), "unfinished": unfinished}, samples[:SAMPLES]


def summarise(scores: dict[str, Any]) -> str:
    line = "loss {loss:.3f} on the answers of {records:,} records".format(**scores)
    if "replies" in scores:
        line += f"; {scores['replies'] - scores['unfinished']} of {scores['replies']} replies ended by themselves"
    return line
