"""`htl-agent history`."""

import gc
from collections.abc import Iterator

import click
from rich.text import Text

from htl_agent import api
from htl_agent.api.filters import Filter
from htl_agent.api.past import MAX_FINDINGS, read_report
from htl_agent.cli.finding_table import finding_lines, headline
from htl_agent.cli.flow_table import LABEL_WIDTH
from htl_agent.cli.incident_table import incident_lines
from htl_agent.cli.options import chosen_state_dir
from htl_agent.cli.output import console, json_option, plain, print_json
from htl_agent.cli.past_options import TIME_HELP, past_options
from htl_agent.core import wording
from htl_agent.core.times import local_time

_INDENT = " " * LABEL_WIDTH
_GAPS_SHOWN = 10
_SHOWN = 200
_MEMBERS_SHOWN = 10


@click.command(epilog=TIME_HELP)
@click.option("--at", metavar="TIME", help="One moment, in place of a span.")
@past_options
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="Local, or the peer's.")
@click.option("--peer", metavar="PEER", help="An address, a network, or a name in [peers].")
@click.option("--cause", metavar="CAUSE", help="Such as loss or slow_responses.")
@click.option("--incidents", is_flag=True, help="Show incidents, each with its findings.")
@json_option
def history(
    at: str | None,
    since: str | None,
    until: str | None,
    host: str | None,
    port: int | None,
    peer: str | None,
    cause: str | None,
    incidents: bool,
    as_json: bool,
) -> None:
    """Show what was wrong at a time or over a span, by default in the last day.

    It reads the journal, so the agent need not be running. Times with no data are named on
    standard error.
    """
    gc.disable()  # it would walk a fleet's findings again and again, and they make no cycles
    members = (MAX_FINDINGS if as_json else _MEMBERS_SHOWN) if incidents else None
    wanted = Filter(port, peer, cause)
    report = read_report(chosen_state_dir(), at, since, until, wanted, host, members)
    listed = report.incidents if incidents else report.findings
    if as_json:
        for it in listed:
            print_json(it)
    elif report.has_data:
        screen = console()
        for line in _timeline(report, incidents, is_filtered=bool(port or peer or cause)):
            screen.print(line, soft_wrap=True)
    if (
        incidents
        and not listed
        and (harmful := sum(it.severity != "info" for it in report.findings))
    ):
        found = wording.plural(harmful, "finding")
        click.echo(
            f"{found} had no incident recorded; leave out --incidents to see them.", err=True
        )
    for note in _notes(report):
        click.echo(plain(note).plain, err=True)


def _timeline(report: api.Report, of_incidents: bool, is_filtered: bool) -> Iterator[Text]:
    listed = report.incidents if of_incidents else report.findings
    summary = headline(listed, "incidents" if of_incidents else "findings")
    summary += " that match" * (is_filtered and not listed)
    partly = ", where there is data" * bool(report.gaps and not listed)
    zone = local_time(report.until, "%Z")
    yield plain(f"{summary} {_when(report.since, report.until)} {zone}{partly}")
    worst = sorted(range(len(listed)), key=lambda at: (listed[at].rank, -at))[:_SHOWN]
    for it in (listed[at] for at in sorted(worst)):
        yield Text()
        if isinstance(it, api.Incident):
            yield from _incident_lines(it, report.is_fleet)
        else:
            yield from _finding_lines(it, report.is_fleet)
        if it.reason:
            yield plain(f"{_INDENT}{'No data since' if it.may_go_on else 'Ended'}: {it.reason}")
    if hidden := len(listed) - len(worst):
        yield Text(f"\n... and {hidden:,} milder or older ones; --json lists them all")


def _heading(start: float, end: float | None, place: str = "") -> Text:
    if end is None:
        when = f"{local_time(start)}, still open"
    else:
        when = f"{_between(start, end)} ({wording.duration(max(round(end - start), 1))})"
    heading = plain(when + place)
    heading.stylize("bold")
    return heading


def _incident_lines(incident: api.Incident, with_host: bool) -> Iterator[Text]:
    yield _heading(incident.start, incident.end)
    yield from incident_lines(incident)
    total = len(incident.findings) + incident.more_findings
    yield plain(f"{_INDENT}Findings:")
    for it in incident.findings[:_MEMBERS_SHOWN]:
        place = it.subject + f" of {it.host}" * with_host
        facts = f": {it.facts}." * bool(it.facts)
        yield plain(f"{_INDENT}  {it.severity:9}{it.cause} on {place}{facts}")
    if (others := total - min(len(incident.findings), _MEMBERS_SHOWN)) > 0:
        yield plain(f"{_INDENT}  ... and {others:,} more")


def _finding_lines(finding: api.ExplainedFinding, with_host: bool) -> Iterator[Text]:
    yield _heading(finding.start or 0, finding.end, f" on {finding.host}" * with_host)
    yield from finding_lines([finding])
    for number, change in enumerate(finding.moved or ()):
        before, during = (_figure(it, change.unit) for it in (change.before, change.during))
        yield plain(
            f"{_INDENT}{'' if number else 'Moved:':7}{change.title} from {before} to {during}"
        )


def _figure(value: float, unit: str) -> str:
    if unit in ("s", "ms"):
        return wording.duration(value / 1000 if unit == "ms" else value)
    if unit.startswith("kB"):
        return wording.size(value * 1024) + unit.removeprefix("kB")
    return (f"{value:,.0f}" if abs(value) >= 9.95 else f"{value:.2g}") + unit


def _notes(report: api.Report) -> Iterator[str]:
    longest = sorted(report.gaps, key=lambda gap: gap.start - gap.end)[:_GAPS_SHOWN]
    for gap in sorted(longest, key=lambda gap: gap.start):
        place = (f" for {gap.host}" if gap.host else "") + f" {_when(gap.start, gap.end)}"
        if gap.collectors:
            yield f"No data{' on some findings' * (not gap.is_total)}{place}: {gap.collectors}."
        elif gap.has_rows and gap.host:
            yield (
                f"No data on findings{place}: they are no longer kept, or that host did not say"
                " whether its collectors worked, as release 0.2.0 and older do not."
            )
        elif gap.has_rows:
            yield (
                f"No data on findings{place}: they are no longer kept, or release 0.1.0 wrote the"
                " journal. `htl-agent export flow` lists the faults of flows."
            )
        else:
            yield f"No data{place}."
    if more := len(report.gaps) - len(longest):
        yield f"No data in {wording.plural(more, 'shorter gap')} either."
    if not report.has_data:
        kept = report.kept
        yield f"The journal runs {_when(*kept)}." if kept else "The journal has no rows yet."
    if report.left_out:
        yield f"{report.left_out:,} more findings are left out; ask for a shorter span."


def _when(start: float, end: float) -> str:
    return f"at {local_time(start)}" if start == end else f"from {_between(start, end)}"


def _between(start: float, end: float) -> str:
    is_one_day = local_time(start, "%F") == local_time(end, "%F")
    return f"{local_time(start)} to {local_time(end, '%T' if is_one_day else '%F %T')}"
