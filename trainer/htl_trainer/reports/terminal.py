"""Facts and tables on standard output."""

from collections.abc import Iterable, Mapping

from htl_agent.cli.output import console, plain, table
from htl_trainer.reports.summary import Listing


def print_summary(
    facts: Mapping[str, str],
    listings: Iterable[Listing],
    *,
    unfold: bool = False,
    verdict: str = "",
) -> None:
    screen = console()
    if verdict:
        screen.print(plain(verdict), style="bold", soft_wrap=True)
        screen.print()
    width = max(map(len, facts))
    for name, value in facts.items():
        screen.print(plain(f"{name:<{width}}  {value}"), soft_wrap=True)
    for listing in listings:
        if unfold or not listing.folded:
            screen.print()
            screen.print(plain(listing.title), style="bold")
            screen.print(table(listing.headers, listing.rows))
