const REFRESH_MS = 2000;
const JOURNAL_DELAY = 15; // seconds until a poll can be read back
const NO_PAST = { step: 1, oldest: null, incidents: [], findings: [], covered: [], host: { times: [], charts: [] } };
let asking = null;
let timer = null;
let past = { ...NO_PAST, key: null };
let shown = null;

// Built from the origin, since a URL that holds a password cannot be fetched.
const urlAt = (path) => new URL(path, location.origin + location.pathname);

// The token of `htl-agent link` leaves the URL at once, so that a copied URL does not hold it.
function takeToken() {
  const [, token] = location.hash.match(/^#token=([\w-]+)$/) ?? [];
  if (!token) return;
  try {
    localStorage.setItem("token", token);
  } catch {
    // The browser blocks site data, so the page shows what it would without the link.
  }
  history.replaceState(null, "", location.pathname + location.search);
  past.key = null;
}

function storedToken() {
  try {
    return localStorage.getItem("token") ?? "";
  } catch {
    return ""; // the browser blocks site data
  }
}

async function ask(path, query, signal) {
  const url = urlAt(path);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null));
  const headers = { "Htl-Token": storedToken() };
  const answer = await fetch(url, { headers, signal: AbortSignal.any([signal, AbortSignal.timeout(8000)]) });
  if (!answer.ok) throw new Error(sentence((await answer.text()).trim()) || `The answer was ${answer.status}.`);
  return answer.json();
}

// A chart gains a point only every `step` seconds, and a long span is dear to read.
async function refreshPast(moment, range, signal) {
  const endpoints = chartedEndpoints(moment).sort().join(" ");
  const key = [view.span, view.at && range.until, endpoints].join();
  const isSettled = view.at && past.askedAt - range.until > JOURNAL_DELAY;
  if (past.key === key && (isSettled || moment.now - past.askedAt < Math.max(past.step, 4))) return;
  try {
    past = { ...(await ask("history", { ...range, endpoints }, signal)), key, askedAt: moment.now };
  } catch (error) {
    if (signal.aborted) throw error;
    const charts = past.host.charts.map((it) => ({ ...it, peak: null, series: Object.fromEntries(Object.keys(it.series).map((name) => [name, []])) }));
    past = { ...NO_PAST, host: { times: [], charts }, error: `The history cannot be shown. ${reasonOf(error)}` };
  }
}

const reasonOf = (error) => (error.name === "Error" ? error.message : "The agent does not answer.");
const showProblems = (problems) => fill("problems", problems.filter(Boolean).map((it) => html("li", "card warning", it)));

function showParts(moment) {
  const parts = moment.is_fleet
    ? { wrong: "Incidents", map: "Map", hosts: "Hosts", ...(moment.services.length && { services: "Services" }), timeline: "Timeline" }
    : { wrong: "Findings", services: "Services", host: "Host", timeline: "Timeline", flows: "Flows" };
  fill("parts", Object.entries(parts).map(([id, name]) => html("a", { href: `#${id}` }, name)));
  if (moment.is_fleet && byId("host").nextElementSibling === byId("timeline")) byId("host").before(byId("timeline"));
  fill("host-title", moment.is_fleet ? "This agent's host" : "Host");
  fill("flows-title", moment.is_fleet ? "This agent's flows" : "Flows");
}

// All that needs no history, which is slower to come.
function showPresent(moment, range) {
  document.body.className = "";
  fill("hostname", moment.host);
  fill("notes", moment.notes.map((it) => html("li", "", withCode(it))));
  fill("health", moment.health);
  showParts(moment);
  showMoment(moment);
  showHeadline(moment.headline);
  showProblems([...moment.problems, past.error]);
  showIncidents(moment, range);
  showHosts(moment);
  showFindings(moment, range);
}

function showCharts() {
  const { moment, range } = shown;
  showProblems([...moment.problems, past.error]);
  showEnded(moment, past, range);
  byId("details").hidden = false;
  fill("folded", past.folded_seconds && `The flat stretches in these charts are means over up to ${lasting(past.folded_seconds)}.`);
  byId("services").hidden = false; // a chart takes its width from its place
  showServices(moment, past, range);
  showEndpoints(moment, past, range);
  byId("services").hidden = moment.is_fleet && !byId("services").querySelector("figure");
  showHost(moment, past, range);
  showTimeline(moment, past, range);
}

function showFailure(reason) {
  // Another moment's data must not pass for the one that was asked for.
  document.body.className = shown && shown.at === view.at && !view.badTime ? "stale" : "blank";
  showHeadline({ tone: "critical", text: `No data. ${reason}` });
  showProblems([]);
  fill("moment", document.body.className === "stale" && quiet(`as of ${when(shown.moment.time)}`), (view.at || view.badTime) && backToNow());
}

async function refresh() {
  clearTimeout(timer);
  asking?.abort();
  const { signal } = (asking = new AbortController());
  if (view.badTime) return showFailure(`"${view.badTime}" cannot be read as a time. Write it like 2027-01-31T03:12Z.`);
  try {
    const moment = await ask("moment", { at: view.at }, signal);
    const range = chartRange(moment.now, null);
    inPlace(() => showPresent(moment, shown?.range ?? range));
    await Promise.all([showMap(moment, signal), refreshPast(moment, range, signal)]);
    signal.throwIfAborted();
    shown = { moment, range: chartRange(moment.now, past.oldest), at: view.at };
    inPlace(showCharts);
    const hasFlows = await refreshFlows(signal);
    const isSettled = view.at !== null && moment.now - view.at > JOURNAL_DELAY;
    if (isSettled && hasFlows && !past.error) return;
  } catch (error) {
    if (signal.aborted) return;
    showFailure(reasonOf(error));
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function followUrl() {
  takeToken();
  view = readView();
  for (const [id, name] of [["search", "search"], ["host-search", "host"]]) {
    if (document.activeElement !== byId(id)) byId(id).value = view[name];
  }
  refresh();
}

addEventListener("popstate", followUrl);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => shown && showCharts());
followUrl();
