"""One thing that the doctor has found."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    name: str  # stable, for programs and for docs/troubleshooting.md
    evidence: str
    cause: str
    fix: str
    examples: Sequence[str] = ()

    def as_json(self) -> dict[str, object]:
        fields = {"name": self.name, "evidence": self.evidence, "cause": self.cause}
        return fields | {"cure": self.fix, "examples": self.examples}

    def __str__(self) -> str:
        lines = [self.evidence, *(f"  {example}" for example in self.examples)]
        return "\n  ".join([f"{self.name}:", *lines, f"Likely cause: {self.cause}", f"Try: {self.fix}"])


def describe(findings: Sequence[Finding]) -> str:
    return "\n".join(map(str, findings)) or "The doctor found nothing wrong."
