"""The live table of a sweep's trials."""

import html
import sys
import time
from collections import Counter
from collections.abc import Sequence

from afresh.session.frontend import Frontend, Output
from afresh.trials.records import Record, brief
from afresh.util.errors import summarise
from afresh.util.sizes import format_size

REFRESH_S = 0.25
ROWS_SHOWN = 30
TRACEBACKS_SHOWN = 3
CELL_WIDTH = 100
COLUMNS = ("Trial", "Parameters", "State", "Time", "GPU peak", "Result")

_PRIORITY = {"running": 0, "failed": 1, "done": 2}


def _row(number: int, record: Record) -> list[str]:
    result = record.describe_value() if record.state == "done" else ""
    if record.state == "failed" and record.error is not None:
        result = summarise(record.error)
    cells = [
        str(number),
        brief(record.params),
        record.state + (f" (attempt {record.attempts})" if record.attempts > 1 else ""),
        "" if record.seconds is None else f"{record.seconds:.1f} s",
        "" if record.gpu_peak is None else format_size(record.gpu_peak),
        result,
    ]
    lines = (" ".join(cell.split()) for cell in cells)
    return [line if len(line) <= CELL_WIDTH else f"{line[: CELL_WIDTH - 3]}..." for line in lines]


def _html_row(tag: str, row: list[str]) -> str:
    cells = (f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in row)
    return f"<tr>{''.join(cells)}</tr>"


class Table:
    def __init__(self, records: Sequence[Record], frontend: Frontend | None) -> None:
        self.records = records
        self.frontend = frontend
        self.output_id: str | None = None
        self.shown_at: float | None = None

    def _caption(self) -> str:
        counts = Counter(record.state for record in self.records)
        done = f"{counts.pop('done', 0)} of {len(self.records)} trials done"
        return done + "".join(f", {count} {state}" for state, count in sorted(counts.items()))

    def _output(self) -> Output:
        records, caption = self.records, self._caption()
        by_interest = sorted(range(len(records)), key=lambda n: _PRIORITY.get(records[n].state, 3))
        rows = [list(COLUMNS), *(_row(n, records[n]) for n in sorted(by_interest[:ROWS_SHOWN]))]
        if len(records) > ROWS_SHOWN:
            caption += f" ({ROWS_SHOWN} shown)"

        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        markup = _html_row("th", rows[0]) + "".join(_html_row("td", row) for row in rows[1:])
        return {
            "text/plain": "\n".join([caption, *lines]),
            "text/html": f'<div class="tex2jax_ignore mathjax_ignore">{caption}'
            f'<table style="margin:0.3em 0;table-layout:auto">{markup}</table></div>',
        }

    def _show(self) -> None:
        if self.frontend:
            self.output_id = self.frontend.show(self._output(), self.output_id)
        self.shown_at = time.monotonic()

    def refresh(self) -> None:
        if self.shown_at is None or time.monotonic() - self.shown_at >= REFRESH_S:
            self._show()

    def finish(self) -> None:
        self._show()
        first_with: dict[str | None, int] = {}  # each traceback is shown once
        for number, record in enumerate(self.records):
            if record.state == "failed":
                first_with.setdefault(record.traceback, number)
        for number in sorted(first_with.values())[:TRACEBACKS_SHOWN]:
            print(f"Trial {number} failed:\n{self.records[number].traceback}", file=sys.stderr)
        # A script has no table, and goes on after an interrupt as if all were well.
        if not self.frontend and any(record.state != "done" for record in self.records):
            print(f"afresh: {self._caption()}.", file=sys.stderr)
