"""Checks on what the model writes."""

import re
from collections.abc import Iterator, Sequence

from minitf_train.doctor.finding import Finding
from minitf_train.samples import Answer

LOOP = re.compile(r"(.{1,40}?)\1{3,}", re.DOTALL)
MOST_FAULTY = 0.3


def loops(text: str) -> bool:
    """A few dots or zeros in a row are ordinary."""
    return any(len(match[0].encode()) >= 16 and match[0].strip() for match in LOOP.finditer(text))


def check_output(answers: Sequence[Answer]) -> Iterator[Finding]:
    faults = (
        ("output-repeats", "say the same thing four times or more in a row", [a for a in answers if loops(a.text)]),
        ("output-never-ends", "run on to the length limit", [a for a in answers if a.overran]),
    )
    for name, fault, faulty in faults:
        if len(faulty) > MOST_FAULTY * len(answers):
            yield Finding(
                name,
                f"{len(faulty)} of {len(answers)} outputs for validation inputs {fault}.",
                "a model that hasn't learned enough to know where it is in its text, or data that does the same.",
                "mend any other finding first. Then train for longer (--minutes), or on more data.",
                [f"{answer.question[:60]!r}  →  {answer.text[:80]!r}" for answer in faulty[:3]],
            )
