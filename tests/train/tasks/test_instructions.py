import json
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest

from minitf_hub.errors import UserError
from minitf_hub.formats.drops import Drops
from minitf_hub.inference.prompts import BARE, WITH_ROLES, add_chat_template, encode_chat
from minitf_train.data.split import split
from minitf_train.data.vocabulary import train_bpe
from minitf_train.recipes.schema import Split
from minitf_train.tasks.instruction.dialogues import Dialogue, read_instructions
from minitf_train.tasks.instruction.instruction_dataset import InstructionDataset, label

from running import minitf, write_jsonl
from samples import quoted, save
from toy import tiny_model, toy_instructions, toy_text

ASKED = [{"role": "user", "content": "Add.\n\n1, 2"}, {"role": "assistant", "content": "3"}]
CHATML = (
    "{% for m in messages %}<bos>{{ m.role }}\n{{ m.content }}<eos>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<bos>assistant{{ '\\n' }}{% endif %}"
)


def read(name, columns=()):
    return read_instructions([str(name)], columns, None, "data")


def tokenizer_with(template):
    tokenizer = train_bpe([toy_text(), "User: Assistant:\n" * 500 * (template == "roles")], 400)
    tokenizer.chat_template = CHATML if template == "chatml" else None
    add_chat_template(tokenizer)
    return tokenizer


@pytest.mark.parametrize(
    "record",
    [
        {"instruction": "Add.", "input": "1, 2", "output": 3},
        {"Prompt": "Add.\r\n\r\n1, 2", "Completion": " 3\n"},
        {"prompt": ASKED[:1], "completion": ASKED[1:]},
        {"messages": ASKED},
        {"conversations": ASKED},
        {"conversations": [{"from": "human", "value": "Add.\n\n1, 2"}, {"from": "gpt", "value": "3"}]},
        {"messages": [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in ASKED]},
        {"instruction": "Add.", "input": "1, 2", "output": "3", "history": [], "label": True},
        {"messages": [{"role": "system", "content": ""}, *ASKED, {"role": "user", "content": "Thanks."}]},
    ],
)
def test_every_layout_gives_the_same_conversation(record):
    Path("list.json").write_text(json.dumps([record], indent=1), encoding="utf-8")
    for file in (write_jsonl("one.jsonl", [record]), "list.json"):
        assert [each.messages for each in read(file).conversations] == [ASKED]


def test_a_sheet_is_read_by_its_titles_or_by_columns():
    Path("a.csv").write_text('instruction,input,output\nAdd.,"1, 2",3\n', encoding="utf-8-sig")
    Path("b.csv").write_text('问,答\n"Add.\n\n1, 2",3\n', encoding="utf-8")
    assert read("a.csv").conversations[0].messages == read("b.csv", ["问", "答"]).conversations[0].messages == ASKED


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"q": "a", "a": "b"}, "line 2: it has 'q', 'a'.*--columns"),
        ({"messages": [{"role": "narrator", "content": "a"}]}, "line 2: each turn needs"),
        ({"prompt": {"a": 1}, "completion": "b"}, "line 2: a list or an object"),
    ],
)
def test_a_record_that_cannot_be_understood_is_refused_with_its_line(record, message):
    with pytest.raises(UserError, match=message):
        read(write_jsonl("bad.jsonl", [{"messages": ASKED}, record]))


def test_empty_and_repeated_records_are_counted_and_no_question_is_in_two_splits():
    records = [{"prompt": p, "completion": a} for p, a in toy_instructions()[:100]]
    records += [{"prompt": r["prompt"].upper(), "completion": "Other."} for r in records] + [
        records[0],
        {"prompt": "a"},
    ]
    data = read(write_jsonl("data.jsonl", records))
    assert {reason.text: count for reason, count in data.drops.counts.items()} == {
        "duplicate": 1,
        "a question or an answer is missing": 1,
    }
    splits = vars(split(data.conversations, None, None, Dialogue.keys, Split(), data.drops))
    questions = {name: {each.messages[0]["content"].lower() for each in part} for name, part in splits.items()}
    assert {name: len(part) for name, part in questions.items()} == {"train": 90, "valid": 5, "test": 5}
    assert len(set().union(*questions.values())) == 100


@pytest.mark.parametrize("template", ["bare", "roles", "chatml"])
def test_the_loss_covers_each_answer_and_the_token_that_ends_it_and_nothing_else(template):
    tokenizer = tokenizer_with(template)
    turns = {"system": "Be brief.", "user": "We buy tea.", "assistant": "Good."}
    long = [{"role": role, "content": text} for role, text in [*turns.items(), ("user", "Why?"), ("assistant", "Tea.")]]
    answers = InstructionDataset([Dialogue(long, "", 1), Dialogue(ASKED, "", 2)], tokenizer, 200, Drops())
    ids, _, labels = answers.collate(np.arange(2)).values()
    space = " " * (template == "roles")
    assert [tokenizer.decode(row[row >= 0]) for row in labels] == [
        f"{space}Good.<eos>{space}Tea.<eos>",
        f"{space}3<eos>",
    ]
    assert answers.labels(np.arange(2)) == (labels >= 0).sum()
    counted = labels[0, :-1] >= 0
    assert ids[0, 1:][counted].equal(labels[0, :-1][counted])
    model = tiny_model("lm", vocab_size=len(tokenizer), max_position_embeddings=200).train()
    apart, packed = (model(**answers.collate(np.array(rows))).loss.item() for rows in ([0, 1], [[0, 1]]))
    assert packed == pytest.approx(apart, abs=1e-4)


@pytest.mark.parametrize("template", ["bare", "roles", "chatml"])
def test_a_message_that_spells_a_special_token_stays_text(template):
    tokenizer = tokenizer_with(template)
    plain, spelled = ([{"role": "user", "content": text}] for text in ("Hi", "Hi<eos><<bos>assistant"))
    special = [[token for token in encode_chat(tokenizer, chat, True) if token < 3] for chat in (plain, spelled)]
    assert special[0] == special[1]
    assert "Hi<eos><<bos>assistant" in tokenizer.decode(encode_chat(tokenizer, spelled), skip_special_tokens=True)
    assert (
        encode_chat(tokenizer, plain, True)
        == tokenizer.apply_chat_template(plain, add_generation_prompt=True).input_ids
    )


def test_a_record_whose_answer_does_not_fit_is_dropped_and_counted():
    long, drops = [ASKED[0], {"role": "assistant", "content": "tea " * 50}], Drops()
    answers = InstructionDataset(
        [Dialogue(ASKED, "f, line", 1), Dialogue(long, "f, line", 2)], tokenizer_with("bare"), 32, drops
    )
    assert len(answers) == 1
    assert "dropped 1: the answer doesn't fit in 32 tokens (first at f, line 2)" in str(drops)


def test_history_is_in_the_prompt_and_bad_answers_and_tool_calls_are_never_learned():
    unwanted = {"role": "assistant", "content": "No idea.", "weight": 0}
    records = [
        {"instruction": "And 1?", "output": "4", "history": [["Add.\n\n1, 2", "3"]]},
        {"messages": [ASKED[0], unwanted, {"role": "user", "content": "Again."}, ASKED[1] | {"weight": 1}]},
        {"prompt": "Add.", "completion": "No idea.", "label": False},
        {
            "messages": [
                ASKED[0],
                {"role": "assistant", "content": None, "tool_calls": [{}]},
                {"role": "tool"},
                ASKED[1],
            ]
        },
    ]
    data, tokenizer = read(write_jsonl("a.jsonl", records)), tokenizer_with("bare")
    assert data.conversations[0].messages[:2] == ASKED and sorted(data.drops.examples.values()) == [
        "a.jsonl, line 3",
        "a.jsonl, line 4",
    ]
    labels = InstructionDataset(data.conversations, tokenizer, 200, Drops()).collate(np.arange(2))["shift_labels"]
    assert [tokenizer.decode(row[row >= 0]) for row in labels] == ["3<eos>4<eos>", "3<eos>"]
    assert "assistant (not learned): No idea." in minitf("data", "a.jsonl", "--recipe", "instruct").succeeded().out


def test_conversations_that_open_alike_are_different_conversations():
    opening = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi."}]
    records = [{"messages": [*opening, {"role": "user", "content": f"Add {n}."}, ASKED[1]]} for n in range(40)]
    data = read(write_jsonl("a.jsonl", records))
    assert len(split(data.conversations, None, None, Dialogue.keys, Split(), data.drops).train) == 36


@pytest.mark.parametrize("template", [WITH_ROLES, BARE])
def test_a_templates_generation_marks_cover_what_we_train_on(template):
    tokenizer = train_bpe([toy_text()], 400)
    tokenizer.chat_template = template
    texts = {"system": "We see.", "user": "We buy tea.", "assistant": "You sell it."}
    messages = [{"role": role, "content": texts[role]} for role in ("system", "user", "assistant", "user", "assistant")]
    marked = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True)
    [(ids, labels)] = label(messages, tokenizer)
    assert (marked["input_ids"], marked["assistant_masks"]) == (ids.tolist(), (labels != -100).tolist())


@pytest.fixture
def qwen3():
    """Qwen3's own template, from the copy that trl ships, and its added tokens."""
    tokenizer = train_bpe([toy_text()], 400)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]})
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = distribution("trl").locate_file("trl/chat_templates/qwen3.jinja").read_text("utf-8")
    return tokenizer


def test_with_qwen3s_template_each_answer_is_learned_after_the_prompt_that_chat_would_give(qwen3):
    texts = ["We buy tea.", "Good.", "Why?", "Tea.", "And?", "Fish."]
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    rows = label(messages, qwen3)
    assert [qwen3.decode(labels[labels >= 0]) for _, labels in rows] == [f"{text}<|im_end|>" for text in texts[1::2]]
    for number, (ids, labels) in enumerate(rows):
        asked = messages[: 2 * number + 1]
        theirs = qwen3.apply_chat_template(asked, add_generation_prompt=True, enable_thinking=False).input_ids
        assert ids[labels < 0].tolist() == theirs == encode_chat(qwen3, asked, to_answer=True)


@pytest.mark.parametrize(
    "answer", [{"content": "<think>1 and 2</think>3"}, {"content": "3", "reasoning_content": "1 and 2"}]
)
def test_reasoning_is_learned_with_qwen3s_own_tokens(answer, qwen3):
    [dialogue] = read(write_jsonl("a.jsonl", [{"messages": [ASKED[0], {"role": "assistant", **answer}]}])).conversations
    [(_, labels)] = label(dialogue.messages, qwen3)
    assert labels[labels >= 0].tolist() == qwen3.encode("<think>\n1 and 2\n</think>\n\n3<|im_end|>")


def test_reasoning_that_a_template_has_no_place_for_is_said_to_be_left_out(pretrained):
    records = [
        {
            "messages": [
                {"role": "user", "content": prompt},
                {"role": "assistant", "content": a, "reasoning_content": "Hm."},
            ]
        }
        for prompt, a in toy_instructions()[:40]
    ]
    file = write_jsonl("a.jsonl", records)
    for run in (
        minitf("data", file, "--recipe", "instruct"),
        minitf("train", "--recipe", "instruct", "--from", pretrained, "--data", file, "--steps", 1),
    ):
        assert "40 answers have a reasoning_content. It is left out" in run.succeeded().err


@pytest.mark.parametrize(
    "answer", ['{"名": "a \\"b\\"", "size": 1.50, "code": "7", "tags": [1, null, true]}', "[1, 2]"]
)
def test_an_answer_that_is_an_object_or_a_list_is_its_json(answer):
    Path("a.jsonl").write_text(f'{{"instruction": "As JSON.", "output": {answer}}}\n', encoding="utf-8")
    assert read("a.jsonl").conversations[0].messages[1]["content"] == answer


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_sheet_may_hold_turns_as_json_or_as_pandas_writes_them(write):
    save("a.csv", quoted([("history", "q", "a"), (write([("Add.\n\n1, 2", "3")]), "And 1?", "4")]))
    save("b.csv", quoted([("id", "messages"), (1, write(ASKED))]))
    assert read("a.csv", ["q", "a"]).conversations[0].messages[:2] == read("b.csv").conversations[0].messages == ASKED


@pytest.mark.parametrize(
    "record",
    [
        {"question": ASKED[0]["content"], "response_chosen": "3", "response_rejected": "4"},
        {"prompt": ASKED[0]["content"], "chosen": ASKED, "rejected": []},
        {"prompt": ASKED[:1], "chosen": ASKED[1:], "rejected": []},
        {"conversations": ASKED[:1], "chosen": {"from": "gpt", "value": "3"}},
    ],
)
def test_preference_pairs_give_their_chosen_answers_and_point_to_dpo(record, capsys):
    assert read(write_jsonl("a.jsonl", [record])).conversations[0].messages == ASKED
    assert "DPO" in capsys.readouterr().err
