"""One HTML file that needs nothing else: no script, and no request to any server."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from htl_agent.core.errors import InputError
from htl_agent.core.files import write_atomically
from htl_trainer.reports.plots import Plot
from htl_trainer.reports.summary import Listing

_NMAE = "NMAE is the mean absolute error over the mean measured value: 0.05 is 5% off."


def write_page(
    path: Path,
    *,
    title: str,
    introduction: str,
    facts: Mapping[str, str],
    plots: Sequence[Plot],
    listings: Sequence[Listing],
    notes: Sequence[str],
    verdict: str = "",
    definitions: str = _NMAE,
) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("htl_trainer.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        title=title,
        introduction=introduction,
        facts=facts,
        plots=plots,
        listings=listings,
        notes=notes,
        verdict=verdict,
        definitions=definitions,
    )
    try:
        write_atomically(path, page.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"{path}: cannot write the report: {error.strerror}") from error
