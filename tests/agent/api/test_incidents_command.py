"""`htl-agent history --incidents`, and the same from Python."""

import json
import shutil

import pytest

from htl_agent import api
from htl_agent.core.incidents import Member, Root
from htl_agent.core.times import local_time
from htl_agent.sinks.journal.entries import ForeignRecord, ForeignRow, pack_names
from tests.support.journals import NIGHT, finding, host_rows, incident, opened


def test_an_incident_reads_as_a_sentence_with_its_root_and_findings(night, command):
    span = "--since", NIGHT, "--until", NIGHT + 900
    lines = command("history", night, "--incidents", *span).stdout.splitlines()
    assert lines[0].startswith("Incidents: 1 warning from ")
    assert [" ".join(it.split()) for it in lines[3:]] == [
        f"warning Packets are lost on the way to db:5432 at {local_time(NIGHT + 600, '%H:%M')}.",
        "Root: loss on the path to db:5432",
        "Next: run `mtr`",
        "Just before: It restarted?[2J.",
        f"Evidence: Seen at {NIGHT + 603}.",
        "Findings:",
        f"warning loss on db:5432: seen at {NIGHT + 602}.",
        "Ended: its findings have ended",
    ]
    printed = json.loads(command("history", night, "--incidents", "--json", *span).stdout)
    assert (printed["start"], printed["end"]) == (NIGHT + 600, NIGHT + 701)
    assert [it["measures"] for it in printed["findings"]] == [{"ratio": 0.02}]


@pytest.mark.parametrize(
    ("wanted", "count"),
    [
        ({"at": NIGHT + 650}, 1),
        ({"at": NIGHT + 750}, 0),
        ({"since": NIGHT, "port": 5432}, 1),
        ({"since": NIGHT, "peer": "10.0.0.0/24"}, 1),
        ({"since": NIGHT, "cause": "reset"}, 0),
    ],
)
def test_incidents_are_chosen_as_findings_are(night, wanted, count):
    assert len(api.history(night, **wanted).incidents) == count


def test_findings_that_no_incident_holds_are_not_passed_over(night, command):
    result = command("history", night, "--incidents", "--since", NIGHT, "--port", 8080)
    assert result.stdout.startswith("No incidents that match")
    assert "1 finding had no incident recorded" in result.stderr


def test_a_fleets_incident_has_the_findings_of_every_host(night, tmp_path, command):
    state, start = shutil.copytree(night, tmp_path / "state"), NIGHT + 2100
    members = [Member(it, "reset", "warning", ":6379", start) for it in ("kv1", "kv2", "lost")]
    with opened(state) as journal:
        root = Root("kv1", ":6379", "reset", "server", "look", 6379)
        for second, event in enumerate(["start", "end"]):
            journal.write([incident(start + 9 * second, event, start, root=root, findings=members)])
    with opened(state / "fleet") as journal:
        (row,) = host_rows([start])
        for host in "kv1", "kv2", "kv3":
            seen = finding(start + 1, "start", start, "reset", subject=":6379", evidence=host)
            journal.write([ForeignRow(host, row, pack_names(row.names)), ForeignRecord(host, seen)])
    (found,) = api.history(state, since=start, host="kv2").incidents
    assert [(it.host, it.evidence) for it in found.findings] == [
        *(("kv1", "kv1"), ("kv2", "kv2"), ("lost", ""))
    ]
    assert api.history(state, since=start, host="kv3").incidents == []
    printed = command("history", state, "--incidents", "--since", start).stdout
    assert "reset on :6379 of kv2: kv2." in printed
