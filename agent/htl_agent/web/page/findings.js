// What this agent has found on its own host and services.
const FINDINGS_UNFOLDED = 6;
const nameOf = (finding) => `${finding.subject} – ${finding.title}`;

// The search knows addresses and peers' names, but not those of services and workloads.
function flowSearch({ subject, port, peer }, moment) {
  if (!port) return peer;
  if (moment.services.some((it) => it.name === subject)) return !moment.is_fleet && `:${port}`;
  return subject.includes("/") ? `:${port}` : subject.replace(" from ", " ");
}

function findingCard(finding, moment, range) {
  const search = flowSearch(finding, moment);
  const about = joined(finding.process, finding.container, finding.route && `via ${finding.route}`);
  return html("article", `finding ${finding.severity}`,
    html("div", "line",
      tag(finding.muted ? "muted" : finding.severity, finding.severity),
      html("h3", "", `${finding.subject} `, html("span", "toned", finding.title)),
      duringLine(finding, moment, range)),
    html("p", "", asOf(finding.as_of, moment), withCode(`${sentence(finding.evidence.replace(`. Next: ${finding.next_step}`, ""))}.`)),
    html("p", "", html("b", "", "Next: "), withCode(finding.next_step)),
    html("p", "about quiet", about && html("b", "", `${about} · `), finding.cause,
      finding.also_seen?.length > 0 && `; also seen: ${finding.also_seen.join(", ")}`,
      search && view.at === null && [" · ", html("a", { href: `${urlOf({ search })}#flows` }, "its flows")]));
}

function showFindings(moment, range) {
  const cards = (findings) => findings.map((it) => findingCard(it, moment, range));
  const harmful = moment.findings.filter(isHarmful);
  const harmless = moment.findings.filter((it) => !isHarmful(it));
  const named = harmless.slice(0, 3).map((it) => nameOf(it) + (it.muted ? " (muted)" : ""));
  const rest = harmful.slice(FINDINGS_UNFOLDED);
  byId("found").hidden = !moment.findings.length;
  byId("found-title").hidden = !moment.is_fleet && !moment.incidents.length;
  fill("found-title", moment.is_fleet ? "Findings of the services and of this agent's host" : "Findings");
  fill("findings",
    cards(harmful.slice(0, FINDINGS_UNFOLDED)),
    rest.length && folded(`${count(rest.length)} more`, cards(rest)),
    harmless.length && folded(`For information: ${named.join("; ")}${harmless.length > named.length ? "; …" : ""}`, cards(harmless)));
}
