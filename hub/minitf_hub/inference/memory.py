"""A translation memory: approved translations, which are used as they are wherever their source recurs."""

from collections.abc import Iterable

from minitf_hub.corpus.pairs import tidy


class Memory:
    """Where a source has several translations, the last counts, since tools add the newest at the end."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.exact = {source: target for source, target in pairs if source.strip() and target.strip()}
        self.tidied = {tidy(source): target.strip() for source, target in self.exact.items()}

    @classmethod
    def joined(cls, memories: Iterable["Memory"]) -> "Memory":
        whole = cls()
        for memory in memories:
            whole.exact |= memory.exact
            whole.tidied |= memory.tidied
        return whole

    def get(self, text: str) -> str | None:
        """Spaces may differ, and those around the text are kept."""
        if text in self.exact or not (found := self.tidied.get(tidy(text))):
            return self.exact.get(text)
        return text[: len(text) - len(text.lstrip())] + found + text[len(text.rstrip()) :]
