// A configured service: its latency, its objective and the room left, and then the model.
const NULL_EXPAND = 2; // uPlot's
const OLD_LABEL_SECONDS = 10;
const knownServices = new Map(); // a chart stays for a moment at which its service has no data

const figure = (label, value, tone = "", detail = "") => html("span", tone, label, html("b", "", value), detail);

// Neither an old measurement nor the counters of an idle host may speak for a service that is down.
function latencyFigure(service, moment) {
  const { prediction: record, objective, measured, peak } = service;
  const format = formatter(service.unit);
  const latency = (value, detail) => figure("latency", format(value), objective && value > objective ? "warning" : "", detail);
  const age = moment.time - (service.measured_at ?? Infinity);
  if (service.timed_out) return figure("latency", "no answer", "critical", `after ${format(measured)}`);
  if (service.is_down) return figure("latency", "no answer", "critical");
  if (service.is_folded) return latency(measured, `mean of these minutes${peak > 1.5 * measured ? `, and up to ${format(peak)}` : ""}`);
  if (measured !== null) return latency(measured, age > OLD_LABEL_SECONDS ? `measured ${lasting(age)} earlier` : "measured");
  // Version 0 only repeats the measurements that have stopped.
  if (record?.model_version && record.prediction != null) return latency(record.prediction * service.scale, "predicted, not measured");
  return figure("latency", "no data");
}

// The room follows from the load, so it would grow as a failing service loses its traffic.
function roomFigure({ prediction: record, status, objective, timed_out, is_down }, finding) {
  const headroom = status?.capacity?.headroom ?? record?.headroom;
  const fullIn = status?.capacity?.full_in_seconds ?? record?.full_in_seconds;
  if (headroom == null && !objective) return null;
  if (timed_out || is_down || finding?.cause === "over_objective" || (headroom != null && headroom <= 0)) return figure("room left", "none", "warning");
  if (headroom == null) return figure("room left", MISSING, "", "not known");
  return figure("room left", UNITS.percent(Math.round(100 * headroom)), fullIn == null ? "" : "warning", !status && fullIn != null && `full in about ${lasting(fullIn)}`);
}

// In doubt, the count is only the hosts that there are.
const adviceOn = ({ status }) => (["unsure", "data_missing"].includes(status?.hosts_needed?.reason) ? null : status?.hosts_needed);

function serviceFigures(service, moment, finding) {
  const { prediction: record, status, objective } = service;
  const advice = adviceOn(service);
  return html("div", "figures", latencyFigure(service, moment),
    objective && figure("objective", formatter(service.unit)(objective), "", !status && !record?.objective && "as set today"),
    roomFigure(service, finding),
    advice && figure("hosts needed", count(advice.count), advice.count > advice.present ? "warning" : "", `${count(advice.present)} now`));
}

function modelDetails({ prediction: record, status, unit, scale }) {
  const format = (value) => formatter(unit)(value * scale);
  const estimate = (label, value, { lower, upper }) => labelled(label, format(value), quiet(`, likely ${format(lower)} to ${format(upper)}`));
  const drivers = (record?.drivers ?? []).slice(0, 3).map((it) => `${it.resource ?? it.feature} ${it.effect < 0 ? "−" : "+"}${format(Math.abs(it.effect))}`);
  const watcher = status?.watcher;
  const isPredicted = record?.prediction != null;
  const spaced = (...parts) => parts.filter(Boolean).join(" ");
  return folded("Prediction and model", html("dl", "",
    isPredicted ? estimate("Predicted", record.prediction, record) : labelled("Predicted", `Nothing: ${words(record?.withheld ?? (status ? "no model yet" : "none is kept for this moment"))}`),
    (record?.forecasts ?? []).map((it) => estimate(`In ${number(it.ahead / 60)} min`, it.value, it)),
    drivers.length && labelled("Moved by", drivers.join(", ")),
    isPredicted && labelled("Model", record.model_version ? `Version ${record.model_version}` : "None, so this is the recent median",
      record.degraded && `. Only a rough prediction: ${words(record.degraded)}`, record.beyond_seen_load && ". It has not seen this much load"),
    record?.hosts_needed && !adviceOn({ status }) && labelled("Hosts needed", count(record.hosts_needed), status?.hosts_needed && `. ${status.hosts_needed.why}.`),
    status?.hosts_reporting > 1 && labelled("Hosts", `${count(status.hosts_reporting)} are reporting`),
    Object.entries(status?.hosts_unlike ?? {}).slice(0, 5).map(([host, why]) => labelled(host, why)),
    watcher && labelled("Training", spaced(watcher.summary ?? sentence(watcher.phase), watcher.details)),
    watcher?.last_decision && labelled(`At ${minute(watcher.last_decision_time)}`, watcher.last_decision, " ", quiet(watcher.last_decision_details))));
}

function serviceCaption(service, moment) {
  const finding = findingOn(service.name, moment);
  const [capacity, advice, record] = [service.status?.capacity, adviceOn(service), service.prediction];
  const isRough = service.measured === null && !service.is_down && record?.model_version && (record.degraded || record.beyond_seen_load);
  return [
    html("div", "line", html("h3", "", service.name), finding && tag(finding.title, finding.severity), isRough && tag("only a rough prediction", "warning")),
    serviceFigures(service, moment, finding),
    html("p", "", capacity?.summary && `${sentence(capacity.summary)}. `, advice && advice.reason !== "load" && `${sentence(advice.why)}.`),
    modelDetails(service),
  ];
}

function serviceTile(service, moment, past) {
  const { name, objective } = service;
  const predictions = columnsOf(past.predictions, ...["prediction", "lower", "upper"].map((it) => `${name}/${it}`));
  // The two have their own times. A gap in the predictions takes in the measurements' times.
  const [times, predicted, lower, upper, measured, unanswered] =
    uPlot.join([predictions, columnsOf(past.labels, name, `${name}/unanswered`)], [predictions.map(() => NULL_EXPAND), []]);
  const isMeasured = measured.some((it) => it != null);
  const lines = [
    [{ label: "measured", color: "second", style: "points", setsScale: true }, measured],
    [{ label: "predicted", color: "first", setsScale: !isMeasured }, predicted],
    [{ label: "from", color: "first", style: "lower" }, lower],
    [{ label: "to", color: "first", style: "upper" }, upper],
    objective && [{ label: "objective", color: "quiet", style: "dashed", isObjective: true }, times.map(() => objective)],
    [NO_ANSWER, unanswered],
  ];
  return tileOf(name, service.unit, serviceCaption(service, moment), times, lines, marksFor(past.findings, (it) => it.subject === name));
}

function showServices(moment, past, range) {
  const isCharted = (name) => [name, `${name}/prediction`].some((it) => Object.hasOwn({ ...past.labels?.series, ...past.predictions?.series }, it));
  const services = new Map([...knownServices].filter(([name]) => isCharted(name)));
  for (const it of moment.services) {
    const unit = it.unit ?? knownServices.get(it.name)?.unit ?? null;
    services.set(it.name, { ...it, unit });
    knownServices.set(it.name, { name: it.name, unit, objective: it.objective, measured: null });
  }
  const tiles = [...services.values()].sort((a, b) => a.name.localeCompare(b.name)).map((it) => serviceTile(it, moment, past));
  showTiles(byId("services-tiles"), tiles, range, moment.time, past.error);
}
