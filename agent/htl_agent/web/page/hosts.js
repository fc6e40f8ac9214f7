// A fleet's hosts, with their latency and load.
const HOSTS_UNFOLDED = 12;
const BUSY_CPU = 0.9;

function hostState(host) {
  const state = host.silent_since ? html("span", "warning toned", `silent since ${when(host.silent_since)}`)
    : host.findings && html("span", `${host.severity} toned`, plural(host.findings, "finding"));
  return [roleTag(host), " ", state];
}

function hostTable(hosts, onMap) {
  const name = (it) => html("b", "", it.host);
  return table([
    { title: "Host", cell: (it) => (onMap.has(it.host) ? html("a", { href: `${urlOf({ focus: it.host })}#map`, title: "Show it on the map" }, name(it)) : name(it)) },
    { title: "", cell: hostState },
    { title: "Busiest port", kind: "quiet", cell: (it) => it.subject },
    meanColumn("Mean"), timeColumn("Usual", "usual"), SLOWDOWN_COLUMN,
    { title: "Requests", kind: "number", cell: (it) => it.rate != null && UNITS["/s"](it.rate) },
    { title: "CPU", kind: "number", cell: (it) => it.cpu != null && html("span", it.cpu >= BUSY_CPU ? "warning toned" : "", UNITS.percent(Math.round(100 * it.cpu))) },
  ], hosts);
}

function showHosts({ is_fleet, map }) {
  // A root may have no finding of its own, as when its port has closed.
  const roots = map?.nodes.filter((it) => it.role === "root").sort(harmOrder);
  const asRoot = (host) => ({ ...host, severity: host.severity ?? roots.find((it) => it.hosts?.includes(host.host))?.severity });
  const hosts = ((is_fleet && map?.hosts) || []).map((it) => (it.role === "root" ? asRoot(it) : it));
  byId("hosts").hidden = !hosts.length;
  byId("host-search").hidden = hosts.length <= HOSTS_UNFOLDED && !view.host;
  const terms = view.host.toLowerCase().split(" ");
  const isRoot = (it) => it.role === "root";
  const found = hosts.filter((it) => terms.every((term) => `${it.host}${it.subject ?? ""}`.toLowerCase().includes(term)))
    .sort((a, b) => isRoot(b) - isRoot(a) || !a.silent_since - !b.silent_since || harmOrder(a, b) || slowdownStep(b) - slowdownStep(a) || byName(a.host, b.host));
  const tally = (has, words) => hosts.some(has) && `${count(hosts.filter(has).length)} ${words}`;
  const onMap = new Set(map?.nodes.flatMap((it) => it.hosts ?? []));
  const rest = found.slice(HOSTS_UNFOLDED);
  fill("hosts-counts", joined(plural(hosts.length, "host"), tally((it) => it.findings, "with findings"), tally((it) => it.silent_since, "silent")));
  fill("hosts-table",
    found.length ? hostTable(found.slice(0, HOSTS_UNFOLDED), onMap) : quiet("No host matches."),
    rest.length && folded(`${count(rest.length)} more`, byId("hosts").querySelector("[open]") && hostTable(rest, onMap)));
}

// Hundreds of rows are made only once they are asked for.
byId("hosts").addEventListener("toggle", () => shown && showHosts(shown.moment), true);

followTyping("host-search", "host");
