// The view is the URL's query, and every control is a link to another view.
const DEFAULT_VIEW = { at: null, until: null, span: 900, chart: "", search: "", sort: "verdict", reverse: 0, skip: 0 };
const MIN_SPAN = 30;
const MAX_SPAN = 400 * 86400;

function readView() {
  const query = new URLSearchParams(location.search);
  const whole = (name) => Math.max(Math.floor(Number(query.get(name))) || 0, 0);
  const time = (name) => {
    const text = query.get(name) ?? "";
    const value = /^[\d.]+$/.test(text) ? Number(text) : Date.parse(text) / 1000;
    return value > 0 && value < 1e10 ? value : null;
  };
  return {
    at: time("at"),
    until: time("at") && time("until"),
    span: Math.min(Math.max(whole("span") || DEFAULT_VIEW.span, MIN_SPAN), MAX_SPAN),
    chart: query.get("chart") ?? "",
    search: (query.get("search") ?? "").slice(0, 200),
    sort: ["port", "peer", "process"].find((it) => it === query.get("sort")) ?? DEFAULT_VIEW.sort,
    reverse: Math.min(whole("reverse"), 1),
    skip: Math.min(whole("skip"), 1e9),
  };
}

let view = readView();

function urlOf(changes) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries({ ...view, skip: 0, ...changes })) {
    if (value === DEFAULT_VIEW[name]) continue;
    const isTime = name === "at" || name === "until";
    query.set(name, isTime ? asDate(Math.round(value)).toJSON()?.replace(".000", "") : value);
  }
  return `?${query}`.replaceAll("%3A", ":");
}

const link = (changes, attributes, ...children) => html("a", { href: urlOf(changes), ...attributes }, ...children);

function go(url, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new Event("popstate"));
}

// The span that the charts show. It ends now, or has the chosen moment in its middle.
function chartRange(now, oldest) {
  const until = view.until ?? Math.min(now, (view.at ?? Infinity) + view.span / 2);
  const first = Math.min(oldest ?? -Infinity, until - 60, view.at ?? Infinity); // a young agent fills them too
  return { since: Math.max(until - view.span, first), until };
}

// The charts stay put if they already show that moment.
function momentView(at, range) {
  return { at, until: range && range.since <= at && at <= range.until ? Math.ceil(range.until) : null };
}

document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a[href^='?']");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(anchor.href);
  if (anchor.hash) byId(anchor.hash.slice(1)).scrollIntoView();
});
