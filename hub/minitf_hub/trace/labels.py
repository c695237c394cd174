"""From tokens to the words that the user typed and got."""

from collections.abc import Sequence

import regex
from transformers import PreTrainedTokenizerFast

from minitf_hub.trace.records import Label
from modeling_minitf.text_marks import MARKED, MARKS, SIGNS, with_ending
from modeling_minitf.text_pieces import Piece
from modeling_minitf.text_protected import Span

CONTROLS = [*range(32), *range(127, 160)]
VISIBLE = dict.fromkeys(CONTROLS, "·") | str.maketrans({"\n": "↵", "\t": "→"})
SIGN = f"[{''.join(SIGNS.values())}]"
UNFINISHED = regex.compile(rf"\ufffd$|{SIGN}$")
BELONGS_TO_ONE_MARK = regex.compile(rf" ?{SIGN}?[{MARKS}](?:s|ed|en|ing|st|nd|rd|th)?")
WHAT_IT_IS = {"term": "a glossary's term", "proper": "a name"}


class Labeller:
    """For one side of a model. Given a translator's `piece`, it shows what each mark stands for."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerFast, piece: Piece | None = None, typed: dict[int, str] | None = None
    ) -> None:
        self.tokenizer = tokenizer
        self.spans = dict(zip(MARKS, piece.spans, strict=False)) if piece else {}
        self.typed = typed  # for a source: from each folded character to the one that the user typed

    def raw(self, ids: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(list(ids), skip_special_tokens=False)

    def text(self, ids: Sequence[int]) -> str:
        def filled(match: regex.Match[str]) -> str:
            span = self.spans.get(match["mark"])
            if span is None:
                return match[0]
            article = f"{match['article']} " if match["article"] else ""
            dictionary = getattr(self.tokenizer, "dictionary", None)
            return article + (
                with_ending(span, match["ending"] or "", dictionary) if self.typed is None else span.source
            )

        text = self.raw(ids).translate(self.typed or {})
        return MARKED.sub(filled, regex.sub(rf"{SIGN}(?=[{MARKS}])", "", text)).translate(VISIBLE)

    def labels(self, ids: Sequence[int]) -> list[Label]:
        groups: list[list[int]] = []
        for token in ids:
            joins = groups and UNFINISHED.search(self.raw(groups[-1])) and len(groups[-1]) < 4
            if joins or (groups and self.spans and BELONGS_TO_ONE_MARK.fullmatch(self.raw([*groups[-1], token]))):
                groups[-1].append(token)
            else:
                groups.append([token])
        return [Label(self.text(group).strip() or "␣", list(map(self.token, group)), group) for group in groups]

    def token(self, token: int) -> str:
        text = self.raw([token])
        if "\ufffd" in text:
            return self.tokenizer.convert_ids_to_tokens(token)
        return text.translate(VISIBLE).replace(" ", "␣")

    def guess(self, token: int) -> str:
        """A token by itself, as one of those that could come next."""
        text = self.text([token])
        return "(part of a character)" if "\ufffd" in text else text.strip() or "␣"


def explain_marks(spans: Sequence[Span], signs: Sequence[str]) -> list[str]:
    notes = []
    for span, sign, mark in zip(spans, signs, MARKS, strict=False):
        what = WHAT_IT_IS.get(span.kind) or ("something to keep" if span.required else "a rare word")
        notes.append(
            f"{span.source} is {what}. The model reads the mark {sign}{mark} in its place, and where it writes {mark}, "
            f"MiniTF puts “{span.text}”."
        )
    return notes
