const KEPT_POINTS = 900;
const QUIET_FLOWS_SHOWN = 8;
const TONES = { normal: "good", unknown: "quiet" };
const SCOPES = { peer: "one peer", network: "the whole network", everything: "every network" };
let past = null;

const tag = (text, tone) => html("span", `tag ${tone}`, text);
const row = (label, tone, ...lines) => html("div", "row", tag(label, tone), html("div", "", ...lines));
const joined = (...parts) => parts.filter(Boolean).join(" · ");

function model(name, status) {
  const record = status.predictions.find((it) => it.model === name);
  const service = status.services.find((it) => it.name === name);
  const unit = service?.labels?.unit ?? record?.unit ?? "";
  const figure = (kind, value, more = "") =>
    html("span", kind, `${kind} `, html("b", "", `${number(value)} ${unit}`), more);
  const point = status.points[name];
  const drivers = (record?.drivers ?? []).map(
    (it) => `${it.feature} ${it.effect < 0 ? "−" : "+"}${number(Math.abs(it.effect))} ${unit}`,
  );
  const about = joined(
    record && (record.model_version ? `version ${record.model_version}` : "the recent median"),
    service && `hosts reporting: ${service.hosts_reporting}`,
    service?.watcher && `watcher: ${service.watcher.phase}`,
  );
  return html(
    "div", "model",
    html(
      "div", "figures",
      html("b", "", name),
      point[PREDICTION] === null
        ? html("span", "warn", `no prediction: ${words(record?.withheld ?? "no model yet")}`)
        : figure("predicted", point[PREDICTION], ` (90%: ${number(point[LOWER])} to ${number(point[UPPER])})`),
      point[MEASURED] !== null && figure("measured", point[MEASURED]),
      record?.degraded && tag(`degraded: ${words(record.degraded)}`, "warn"),
    ),
    html("p", "quiet", about),
    chart(past[name], document.getElementById("latency").clientWidth),
    drivers.length && html("p", "", html("span", "quiet", "Moved most by "), drivers.join(", ")),
    service?.watcher?.last_decision &&
      html("p", "quiet", `${clock(service.watcher.last_decision_time)} ${service.watcher.last_decision}`),
  );
}

function flow(it) {
  const details = joined(
    it.diagnosis !== "unknown" && `${Math.round(100 * it.confidence)}% sure`,
    it.limited_by !== "unknown" && `limited by the ${words(it.limited_by)}`,
    it.owner.process, `user ${it.owner.user}`, it.container ?? it.owner.cgroup,
  );
  return row(it.diagnosis, TONES[it.diagnosis] ?? "bad",
    html("p", "ends", `${it.local} → ${it.peer}`), html("p", "", it.evidence), html("p", "quiet", details));
}

function network(it) {
  return row(it.diagnosis, "bad",
    html("p", "", html("span", "ends", it.network), html("span", "quiet", ` · ${SCOPES[it.scope]}`)),
    html("p", "", it.evidence));
}

function sinks({ journal, kafka, fleet }) {
  const dropped = (sink) => `${count(Object.values(sink.dropped).reduce((a, b) => a + b, 0))} dropped`;
  const sink = (name, works, ...facts) => row(name, works ? "good" : "bad", joined(works ? "" : "down", ...facts));
  return [
    sink("journal", journal.writable, `${count(journal.written)} records`, `${number(journal.bytes / 1e6)} MB`, dropped(journal)),
    kafka
      ? sink("Kafka", kafka.connected, `${count(kafka.sent)} sent`, `${count(kafka.backlog)} waiting`, dropped(kafka))
      : row("Kafka", "quiet", "not configured"),
    fleet && sink("fleet", fleet.connected, `${count(fleet.records.accepted)} rows`),
  ].filter(Boolean);
}

function showState(text, tone, messages) {
  Object.assign(document.getElementById("state"), { textContent: text, className: `tag ${tone}` });
  fill("messages", messages);
}

function show(status) {
  document.title = `${status.host} · htl-agent`;
  document.getElementById("host").textContent = status.host;
  document.getElementById("updated").textContent = `htl-agent ${status.version} · ${clock(status.time)}`;
  Object.assign(document.getElementById("sections"), { hidden: false, className: "" });

  const troubled = status.flows.filter((it) => !(it.diagnosis in TONES));
  const quiet = status.flows.filter((it) => it.diagnosis in TONES).slice(0, QUIET_FLOWS_SHOWN);
  const [text, tone] = status.problems.length ? ["needs attention", "bad"]
    : troubled.length + status.network_faults.length ? ["path fault", "bad"] : ["all well", "good"];
  showState(text, tone, [
    ...status.problems.map((it) => html("li", "bad", it)),
    ...status.notes.map((it) => html("li", "quiet", it)),
  ]);
  fill("latency", Object.keys(status.points).map((name) => model(name, status)),
    "No latency model yet. Name a service in the config and run htl-trainer watch.");
  fill("networks", status.network_faults.map(network), status.counts ? "No peer network has a fault." : "Unknown.");
  fill("counts", Object.entries(status.counts ?? {}).map(
    ([name, flows]) => tag(`${count(flows)} ${name}`, flows ? (TONES[name] ?? "bad") : "quiet")));
  fill("flows", [...troubled, ...quiet].map(flow), status.counts ? "No flow is sending." : "Flows are not being collected.");
  fill("collectors", Object.entries(status.collectors).map(
    ([name, it]) => tag(it.error ? `${name}: down` : name, it.error ? "bad" : "good")));
  fill("sinks", sinks(status));
}

async function ask(path) {
  // Built from the origin, since a URL that holds a password cannot be fetched.
  const answer = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(5000) });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

async function refresh() {
  const status = await ask("status");
  past ??= Object.assign(Object.create(null), await ask("history"));
  for (const [name, point] of Object.entries(status.points)) {
    const earlier = (past[name] ?? []).filter((it) => it[TIME] < point[TIME]);
    past[name] = [...earlier, point].slice(-KEPT_POINTS);
  }
  show(status);
}

async function keepRefreshing() {
  try {
    if (document.hidden) past = null;
    else await refresh();
  } catch (error) {
    past = null;
    document.getElementById("sections").className = "stale";
    const reason = error.name === "Error" ? error.message : "The agent does not answer.";
    showState("no data", "bad", [html("li", "bad", reason)]);
  }
  setTimeout(keepRefreshing, 1000);
}

keepRefreshing();
