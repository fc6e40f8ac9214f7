// The response times of local ports and dependencies.
const ENDPOINTS_CHARTED = 3;
const ENDPOINTS_UNFOLDED = 10;
const SEVERITIES = ["critical", "warning", "info"];
const FOLDED_NOTE = "Single seconds are no longer kept, so these are means over the minutes around this moment, up to a quarter of an hour.";

// A service's finding takes the place of those on its port. A fleet's services are on other hosts.
const isAbout = (finding, subject, moment) => finding.subject === subject
  || (subject === `:${finding.port}` && !moment.is_fleet && moment.services.some((it) => it.name === finding.subject));
const findingOn = (subject, moment) => moment.findings.find((it) => isAbout(it, subject, moment) && isHarmful(it));
// How many times its usual the mean is, if that is worth a look.
const slowdownOf = (it) => (!it.unanswered && it.usual && it.mean > Math.max(1.5 * it.usual, it.usual + 0.005) ? it.mean / it.usual : 0);
const slowdownStep = (it) => (it.unanswered ? 99 : Math.ceil(Math.log2(slowdownOf(it) || 1)));
const timeColumn = (title, name) => ({ title, kind: "number", cell: (it) => it[name] != null && seconds(it[name]) });
const meanColumn = (title) => ({
  title, kind: "number",
  cell: (it) => (it.unanswered ? html("b", "critical toned", `no answer for ${lasting(it.mean)}`) : it.mean != null && seconds(it.mean)),
});
const SLOWDOWN_COLUMN = { title: "", kind: "number", cell: (it) => slowdownOf(it) && html("b", "warning toned", `${number(slowdownOf(it), 2)}× as slow`) };

function worstFirst(moment) {
  const rank = (it) => SEVERITIES.indexOf(findingOn(it.subject, moment)?.severity ?? "info");
  return moment.endpoints.toSorted((a, b) => rank(a) - rank(b) || slowdownStep(b) - slowdownStep(a) || trafficOf(b) - trafficOf(a));
}

// Their keys. Those in the view come first, so a chart that was clicked keeps its place.
function chartedEndpoints(moment) {
  const chosen = view.chart.split(",").filter(Boolean);
  const measured = worstFirst(moment).filter((it) => it.mean !== null).map((it) => it.key);
  return [...new Set([...chosen, ...measured])].slice(0, ENDPOINTS_CHARTED);
}

function endpointTable(endpoints, moment) {
  // Without a finding, a folded mean may owe its height to another of its minutes.
  const slowdown = { ...SLOWDOWN_COLUMN, cell: (it) => (!it.is_folded || findingOn(it.subject, moment)) && SLOWDOWN_COLUMN.cell(it) };
  const remark = (it) => {
    const finding = findingOn(it.subject, moment);
    const split = it.network != null && it.mean != null && `peer ${seconds(Math.max(it.mean - it.network, 0))} + network ${seconds(it.network)}`;
    return html("span", "", finding && [tag(finding.title, finding.severity), " "], quiet(split || (!finding && it.no_figure)));
  };
  return table([
    { title: "Endpoint", kind: "wide", cell: (it) => [quiet(it.side === "server" ? "serves " : "calls "), link({ chart: it.key }, { title: "Chart it" }, html("b", "", it.subject))] },
    meanColumn(endpoints[0].is_folded ? "Mean" : "Mean of 30 s"),
    timeColumn("Usual", "usual"), slowdown, timeColumn("p95", "p95"),
    { title: "Requests", kind: "number", cell: (it) => it.rate != null && UNITS["/s"](it.rate) },
    { title: "", kind: "wide", cell: remark },
  ], endpoints);
}

function endpointTile(key, moment, past) {
  const [times, mean, usual, network, unanswered] = columnsOf(past.responses, ...["mean", "usual", "network", "unanswered"].map((it) => `${key}/${it}`));
  const endpoint = moment.endpoints.find((it) => it.key === key);
  const isServer = endpoint ? endpoint.side === "server" : key.startsWith(":");
  const name = key.replace(/^container\//, "");
  const subject = endpoint?.subject ?? name;
  const lines = [
    [{ label: "mean", color: "first", setsScale: true }, mean],
    [{ label: "usual", color: "quiet", style: "dashed", isReference: true }, usual],
    !isServer && [{ label: "network", color: "second" }, network],
    [NO_ANSWER, unanswered],
  ];
  const caption = [html("h3", "", quiet(isServer ? "serves " : "calls "), name)];
  return tileOf(key, "seconds", caption, times, lines, marksFor(past.findings, (it) => isAbout(it, subject, moment)));
}

function showEndpoints(moment, past, range) {
  const endpoints = worstFirst(moment);
  const rest = endpoints.slice(ENDPOINTS_UNFOLDED);
  fill("responses",
    endpoints.length ? endpointTable(endpoints.slice(0, ENDPOINTS_UNFOLDED), moment) : quiet("No response times for this moment. Ports and dependencies show here once they answer requests."),
    rest.length && folded(`${count(rest.length)} more`, endpointTable(rest, moment)),
    endpoints[0]?.is_folded && html("p", "quiet", FOLDED_NOTE),
    endpoints[0]?.as_of && Math.abs(moment.time - endpoints[0].as_of) > 2 && html("p", "quiet", `These figures are from ${when(endpoints[0].as_of)}.`));
  showTiles(byId("responses-tiles"), chartedEndpoints(moment).map((key) => endpointTile(key, moment, past)), range, moment.time, past.error);
}
