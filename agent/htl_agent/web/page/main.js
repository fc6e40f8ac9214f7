const REFRESH_MS = 2000;
const JOURNAL_DELAY = 15; // seconds until a poll can be read back
const NO_PAST = { step: 1, oldest: null, findings: [], covered: [], host: { times: [], charts: [] } };
let asking = null;
let timer = null;
let past = { ...NO_PAST, key: null, fetchedAt: 0 };
let shown = null;

async function ask(path, query, signal) {
  // Built from the origin, since a URL that holds a password cannot be fetched.
  const url = new URL(path, location.origin + location.pathname);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null));
  const answer = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(8000)]) });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

// A chart gains a point only every `step` seconds, and a long span is dear to read.
async function refreshPast(moment, range, signal) {
  const endpoints = chartedEndpoints(moment).map((it) => it.key).sort().join(" ");
  const key = [view.span, view.at && range.until, endpoints].join();
  if (past.key === key && (view.at || Date.now() - past.fetchedAt < 1000 * Math.max(past.step, 4))) return;
  try {
    past = { ...(await ask("history", { ...range, endpoints }, signal)), key, fetchedAt: Date.now() };
  } catch (error) {
    if (signal.aborted) throw error;
    past = { ...NO_PAST, error: `The history cannot be shown: ${reasonOf(error)}` };
  }
}

const reasonOf = (error) => (error.name === "Error" ? error.message : "The agent does not answer.");

function showCharts() {
  const { moment, range } = shown;
  showFindings({ ...moment, problems: [...moment.problems, past.error].filter(Boolean) }, past, range);
  byId("details").hidden = false;
  showServices(moment, past, range);
  showHost(moment, past, range);
  showTimeline(moment, past, range);
}

async function refresh() {
  clearTimeout(timer);
  asking?.abort();
  const { signal } = (asking = new AbortController());
  try {
    const moment = await ask("moment", { at: view.at }, signal);
    const range = chartRange(moment.now, null);
    document.body.className = "";
    fill("hostname", moment.host);
    fill("notes", moment.notes.map((it) => html("li", "", withCode(it))));
    fill("health", moment.health);
    showMoment(moment);
    if (!shown || view.at) showFindings(moment, NO_PAST, range); // ahead of the slower history
    await refreshPast(moment, range, signal);
    shown = { moment, range: chartRange(moment.now, past.oldest) };
    showCharts();
    const { at, search, sort, reverse, skip } = view;
    showFlows(await ask("flows", { at, search, sort, reverse, skip }, signal));
    const isSettled = view.at !== null && moment.now - view.at > JOURNAL_DELAY;
    if (isSettled && !past.error) return;
  } catch (error) {
    if (signal.aborted) return;
    document.body.className = "stale";
    showHeadline({ tone: "critical", text: `No data. ${reasonOf(error)}` });
    fill("moment", shown && quiet(`as of ${when(shown.moment.time)}`), view.at && link({ at: null, until: null }, { class: "button" }, "Back to now"));
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function followUrl() {
  view = readView();
  if (document.activeElement !== byId("search")) byId("search").value = view.search;
  refresh();
}

addEventListener("popstate", followUrl);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => shown && showCharts());
followUrl();
