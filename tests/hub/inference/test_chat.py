import sys
from pathlib import Path

import pytest

from minitf_hub import load
from minitf_hub.errors import UserError
from minitf_hub.inference.conversation import Conversation
from minitf_hub.inference.generation import Streamer
from minitf_hub.inference.retrieval import Index, Passage, split_passages, split_to_fit
from minitf_hub.inference.sampling import Sampling
from minitf_train.data.vocabulary import train_bpe

from running import minitf

GUIDE = """# Orchard

## Pears
They ripen in
October.

```
# not a heading
```

## Plums

They ripen in August.
"""
CHINESE = ["梨子在十月成熟。", "", "图书馆星期一不开门。", "", "火车站在河的北边。"]


def test_a_character_spelled_by_several_tokens_is_shown_once_and_whole():
    tokenizer, shown = train_bpe(["no Chinese here"], 300), []
    streamer = Streamer(tokenizer, shown.append, [])
    for token in tokenizer("a书🙂书").input_ids[:-1]:
        streamer.add(token)
    assert shown == ["a", "书", "🙂"]


def test_chatting_with_a_model_that_was_only_pretrained_names_the_next_step(pretrained):
    minitf("chat", pretrained, "Hello").refused("only pretrained", "--recipe instruct --from")


def test_history_is_kept_until_the_context_is_full_and_then_the_oldest_turns_go(instructed):
    conversation, asked = Conversation(load(str(instructed))), [f"{who} buy tea." for who in ("I", "We", "You") * 3]
    replies = [conversation.reply(message, Sampling(max_new_tokens=3)) for message in asked]
    assert replies[1].forgotten == 0 and any(reply.forgotten for reply in replies)
    kept = [message["content"] for message in conversation.history if message["role"] == "user"]
    assert 1 < len(kept) < len(asked) and kept == asked[-len(kept) :]
    with pytest.raises(UserError, match="context of 32"):
        conversation.reply("tea " * 40, Sampling())
    assert conversation.history[-2]["content"] == asked[-1]


def test_each_line_of_the_input_is_a_turn(instructed):
    replies = minitf("chat", instructed, "--max-new-tokens", 3, stdin=b"We buy tea.\r\n\nI see tea.\n").succeeded().out
    assert replies.startswith("We.\n") and replies.count("\n") >= 2


def test_passages_know_their_line_and_their_headings():
    assert list(split_passages("f", GUIDE.splitlines())) == [
        Passage("They ripen in October.", "Orchard: Pears", "f", 4),
        Passage("``` # not a heading ```", "Orchard: Pears", "f", 7),
        Passage("They ripen in August.", "Orchard: Plums", "f", 13),
    ]


def test_a_long_paragraph_is_split_and_nothing_is_lost():
    lines = [f"This is sentence number {number}." for number in range(100)] + ["长" * 1000]
    passages = list(split_passages("f", lines))
    assert max(len(passage.text.encode()) for passage in passages) <= 500
    assert "".join(p.text for p in passages).replace(" ", "") == "".join(lines).replace(" ", "")
    assert all(passage.text.startswith(lines[passage.line - 1][:20]) for passage in passages)


@pytest.mark.parametrize(
    ("question", "found"),
    [
        ("When is a plum ripening?", [("en", 13)]),
        ("图书馆哪天休息？", [("zh", 3)]),
        ("What is the zebra?", []),
        ("?", []),
    ],
)
def test_search_finds_the_passage_in_english_and_in_chinese(question, found):
    index = Index([*split_passages("en", GUIDE.splitlines()), *split_passages("zh", CHINESE)])
    assert [(passage.file, passage.line) for passage in index.search(question)] == found


def test_chat_lists_the_sources_that_went_into_the_prompt(instructed, monkeypatch):
    loaded = load(str(instructed))
    loaded.model.config.max_position_embeddings = 80
    loaded.model.save_pretrained("model")
    loaded.tokenizer.save_pretrained("model")
    Path("docs/more").mkdir(parents=True)
    Path("docs/more/a.md").write_text("I see tea.\r\n\r\nWe sell the horse.\r\n", encoding="utf-16")
    Path("docs/b.txt").write_text("horse " + "zq" * 200, encoding="utf-8")  # too long to fit
    done = minitf("chat", "model", "the horse", "--docs", "docs", "--max-new-tokens", 3).succeeded()
    assert done.out.endswith(f"Sources:\n  {Path('docs/more/a.md')}:3\n")
    assert "isn't from the documents" in minitf("chat", "model", "fish", "--docs", "docs").succeeded().err
    minitf("chat", "model", "fish", "--docs", "missing").refused("missing: no such")
    monkeypatch.setitem(sys.modules, "bm25s", None)
    minitf("chat", "model", "fish", "--docs", "docs").refused('pip install -e ".[rag]"')


def test_a_long_sentence_is_cut_at_a_comma():
    assert split_to_fit("一二三四，五六七八九十", lambda text: len(text) < 9) == ["一二三四，", "五六七八九十"]


def test_the_system_message_stays_when_history_is_cut_and_a_users_turn_comes_first(instructed):
    turns = [("system", "Tea."), ("assistant", "You."), *[("user", "We buy tea."), ("assistant", "We.")] * 6]
    conversation = Conversation(load(instructed), [{"role": role, "content": text} for role, text in turns])
    reply = conversation.reply("I see tea.", Sampling(max_new_tokens=3))
    roles = [message["role"] for message in conversation.history]
    assert roles == ["system", *["user", "assistant"] * (7 - reply.forgotten)] and 0 < reply.forgotten < 6
    assert conversation.tokenizer.decode(reply.prompt).startswith("Tea.<eos>We buy tea.")
