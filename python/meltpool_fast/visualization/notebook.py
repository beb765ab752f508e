"""The HTML display of a result in a notebook."""

import math
from base64 import b64encode
from html import escape

from meltpool_fast.defects.digest import MIN_DEPTH, QUANTITY_COLUMNS
from meltpool_fast.defects.findings import Findings, summarize_statistics
from meltpool_fast.exceptions import InputError
from meltpool_fast.results.result import Result
from meltpool_fast.visualization.plots import plot_layer
from meltpool_fast.visualization.styles import QUANTITIES


def render_result_html(result: Result) -> str:
    """Return a notebook's display: the findings, maps of the hottest layer, statistics and assumptions."""
    try:
        findings, image = Findings.from_results(result), b64encode(plot_layer(result)._repr_png_()).decode()
    except InputError:  # The result is empty, has no values, or is not in scan order.
        return f"<p>{escape(repr(result))}</p>"
    status, *lines = escape(str(findings)).splitlines()
    rows = "".join(
        f"<tr><th>{QUANTITIES[name].title}</th>{''.join(f'<td>{value:.4g}</td>' for value in totals)}</tr>"
        for name, *totals in zip(findings.names, *summarize_statistics(findings.statistics, 0).values(), strict=True)
        if name in QUANTITY_COLUMNS and name != MIN_DEPTH and not math.isnan(totals[0])
    )
    return (
        f"<div><p><b>{status}</b><br>{'<br>'.join(lines)}</p>"
        f'<img alt="Maps of the hottest layer" src="data:image/png;base64,{image}">'
        f"<table><tr><th>{len(result):,} points</th><th>Min</th><th>Mean</th><th>Max</th><th>Std. deviation</th></tr>"
        f"{rows}</table><p>Columns: {escape(', '.join(result.columns))}</p><details><summary>Assumptions</summary>"
        f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in findings.assumptions)}</ul></details></div>"
    )
