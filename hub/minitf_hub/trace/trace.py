"""What `explain` returns."""

from collections.abc import Sequence
from html import escape

from minitf_hub.trace.page import render_page
from minitf_hub.trace.records import Record
from minitf_hub.trace.terminal import render_text


class Trace(Record):
    """Printed, it is text for a terminal. A notebook shows it as a page."""

    def as_text(self, layers: Sequence[int] = (), kind: str | None = None) -> str:
        """The `layers`, counted from 1, are shown with every head."""
        return render_text(self, layers, kind)

    def as_html(self) -> str:
        """One page that needs nothing else."""
        return render_page(self)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 50rem; border: 0"
        return f'<iframe sandbox="allow-scripts" srcdoc="{escape(self.as_html())}" style="{style}"></iframe>'
