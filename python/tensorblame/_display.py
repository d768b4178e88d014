"""How results show themselves in a notebook."""

from __future__ import annotations

from typing import Any

from tensorblame import _core

_SUMMARY_KEYS = "dtype shape nan pos_inf neg_inf zero min max mean std"
_DIFFERENCE_KEYS = "count outside mismatched max_abs max_abs_at mean_abs rel_error cosine max_ulp"


def _escape(text: str) -> str:
    import html  # Not at the top: this package is imported as every recorded Python starts.

    return html.escape(text)


class Report(dict[str, Any]):
    """What a command's `--json` prints. `text`, which a notebook shows, is its plain output."""

    text = ""

    def _repr_html_(self) -> str:
        headline, _, rest = self.text.partition("\n")
        return f"<pre><b>{_escape(headline)}</b>\n{_escape(rest)}</pre>"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self.text)


def report(document: str, text: str) -> Report:
    import json

    result = Report(json.loads(document))
    result.text = text
    return result


def _table(result: object, keys: str) -> str:
    values = (getattr(result, key) for key in keys.split())
    cells = (f"{x:.6g}" if isinstance(x, float) else "-" if x is None else str(x) for x in values)
    header = "".join(f"<th>{key}</th>" for key in keys.split())
    row = "".join(f"<td>{_escape(cell)}</td>" for cell in cells)
    return f"<table><tr>{header}</tr><tr>{row}</tr></table>"


for _type, _keys in ((_core.Summary, _SUMMARY_KEYS), (_core.Difference, _DIFFERENCE_KEYS)):
    _type._repr_html_ = lambda self, keys=_keys: _table(self, keys)  # type: ignore[union-attr]
