// Configured services, and the response times of ports and dependencies.
const ENDPOINTS_CHARTED = 3;
const ENDPOINTS_UNFOLDED = 10;
const NULL_EXPAND = 2; // uPlot's
const SEVERITIES = ["critical", "warning", "info"];

// Of a `{times, series}` from the agent, as uPlot takes them.
function columnsOf(source, ...names) {
  const times = source?.times ?? [];
  return [times, ...names.map((name) => (source && Object.hasOwn(source.series, name) ? source.series[name] : times.map(() => null)))];
}

const findingOn = (subject, moment) => moment.findings.find((it) => it.subject === subject && it.severity !== "info");
// How many times its usual the mean is, if that is worth a look.
const slowdownOf = (it) => (it.usual && it.mean > Math.max(1.5 * it.usual, it.usual + 0.005) ? it.mean / it.usual : 0);

function worstFirst(moment) {
  const rank = (it) => SEVERITIES.indexOf(findingOn(it.subject, moment)?.severity ?? "info");
  const slowdown = (it) => Math.ceil(Math.log2(slowdownOf(it) || 1));
  const traffic = (it) => Math.floor(Math.log10(it.rate || 0.01));
  // Coarse steps keep the rows from changing places at each refresh.
  return moment.endpoints.toSorted((a, b) => rank(a) - rank(b) || slowdown(b) - slowdown(a) || traffic(b) - traffic(a));
}

function chartedEndpoints(moment) {
  const measured = worstFirst(moment).filter((it) => it.mean !== null);
  const chosen = moment.endpoints.filter((it) => it.key === view.chart);
  return [...new Set([...chosen, ...measured])].slice(0, ENDPOINTS_CHARTED);
}

function endpointTable(endpoints, moment) {
  const figure = (title, value) => ({ title, kind: "number", cell: value });
  const time = (value) => value != null && seconds(value);
  const remark = (it) => {
    const finding = findingOn(it.subject, moment);
    const split = it.network != null && it.mean != null && `peer ${seconds(Math.max(it.mean - it.network, 0))} + network ${seconds(it.network)}`;
    return html("span", "", finding && [tag(finding.title, finding.severity), " "], quiet(split || (!finding && it.no_figure)));
  };
  const against = (it) => slowdownOf(it) && html("b", "warning toned", `${number(slowdownOf(it), 2)}× as slow`);
  return table([
    { title: "Endpoint", kind: "wide", cell: (it) => [quiet(it.side === "server" ? "serves " : "calls "), link({ chart: it.key }, { title: "Chart it" }, html("b", "", it.subject))] },
    figure("Mean", (it) => time(it.mean)),
    figure("Usual", (it) => time(it.usual)),
    { title: "", kind: "number", cell: against },
    figure("p95", (it) => time(it.p95)),
    figure("Requests", (it) => it.rate != null && UNITS["/s"](it.rate)),
    { title: "", kind: "wide", cell: remark },
  ], endpoints);
}

function endpointTile(endpoint, past) {
  const [times, mean, network] = columnsOf(past.responses, `${endpoint.key}/mean`, `${endpoint.key}/network`);
  const isClient = endpoint.side === "client";
  return {
    key: endpoint.key,
    unit: "seconds",
    caption: [html("h3", "", endpoint.subject, quiet(" response time"))],
    series: [{ label: "mean", color: "first" }, { label: "usual", color: "quiet", style: "dashed" }, isClient && { label: "network", color: "second" }].filter(Boolean),
    data: [times, mean, mean.map((it) => (it === null ? null : endpoint.usual)), isClient && network].filter(Boolean),
    marks: marksFor(past.findings, (it) => it.subject === endpoint.subject),
  };
}

function serviceCaption(service, moment) {
  const { prediction: record, status, objective } = service;
  const format = formatter(service.unit);
  const scaledBy = (value) => format(value * service.scale);
  const toneFor = (value) => (objective && value > objective ? "warning" : "");
  const figure = (label, value, tone = "", detail = "") => html("span", tone, label, html("b", "", value), detail);
  const estimate = (label, value, { lower, upper }) =>
    figure(label, scaledBy(value), toneFor(value * service.scale), `${scaledBy(lower)} to ${scaledBy(upper)}`);
  const isPredicted = record?.prediction != null;
  const drivers = (record?.drivers ?? []).slice(0, 3).map((it) => `${it.resource ?? it.feature} ${it.effect < 0 ? "−" : "+"}${scaledBy(Math.abs(it.effect))}`);
  const finding = findingOn(service.name, moment);
  const capacity = status?.capacity;
  return [
    html("div", "line", html("h3", "", service.name), finding && tag(finding.title, finding.severity),
      !isPredicted && quiet(`no prediction: ${words(record?.withheld ?? "no model yet")}`),
      record?.degraded && tag(`only a rough prediction: ${words(record.degraded)}`, "warning"),
      record?.beyond_seen_load && tag("more load than the model has seen", "warning")),
    html("div", "figures",
      figure("measured", service.timed_out ? "timed out" : format(service.measured), service.timed_out ? "critical" : toneFor(service.measured)),
      isPredicted && estimate("predicted", record.prediction, record),
      (record?.forecasts ?? []).map((it) => estimate(`in ${number(it.ahead / 60)} min`, it.value, it)),
      objective && figure("objective", format(objective)),
      record?.headroom != null && figure("room left", record.headroom > 0 ? UNITS.percent(Math.round(100 * record.headroom)) : "none",
        record.headroom > 0 ? "" : "warning", capacity && `${number(capacity.load)} of ${number(capacity.at_objective, 2)} ${capacity.counter}`)),
    html("p", "quiet", joined(
      isPredicted && "90% intervals",
      drivers.length && `moved most by ${drivers.join(", ")}`,
      isPredicted && (record.model_version ? `model ${record.model_version}` : "from the recent median"),
      status?.hosts_reporting > 1 && `${status.hosts_reporting} hosts`,
      status?.watcher && `watcher: ${status.watcher.phase}`,
      status?.watcher?.last_decision && `${when(status.watcher.last_decision_time)} ${status.watcher.last_decision}`)),
  ];
}

function serviceTile(service, moment, past) {
  const predicted = columnsOf(past.predictions, ...["prediction", "lower", "upper"].map((it) => `${service.name}/${it}`));
  // The two have their own times. A gap in the predictions takes in the measurements' times.
  const data = uPlot.join([predicted, columnsOf(past.labels, service.name)], [predicted.map(() => NULL_EXPAND), []]);
  return {
    key: service.name,
    unit: service.unit,
    caption: serviceCaption(service, moment),
    series: [
      { label: "predicted", color: "first" },
      { label: "from", color: "first", style: "lower" },
      { label: "to", color: "first", style: "upper" },
      { label: "measured", color: "second", style: "points" },
      service.objective && { label: "objective", color: "quiet", style: "dashed" },
    ].filter(Boolean),
    data: service.objective ? [...data, data[0].map(() => service.objective)] : data,
    marks: marksFor(past.findings, (it) => it.subject === service.name),
  };
}

function showServices(moment, past, range) {
  showTiles(byId("services-tiles"), moment.services.map((it) => serviceTile(it, moment, past)), range, moment.time);
  const endpoints = worstFirst(moment);
  const rest = endpoints.slice(ENDPOINTS_UNFOLDED);
  fill("responses",
    endpoints.length ? endpointTable(endpoints.slice(0, ENDPOINTS_UNFOLDED), moment) : quiet("No response times for this moment. Ports and dependencies show here once they answer requests."),
    rest.length && html("details", "", html("summary", "", `${count(rest.length)} more`), endpointTable(rest, moment)));
  showTiles(byId("responses-tiles"), chartedEndpoints(moment).map((it) => endpointTile(it, past)), range, moment.time);
}
