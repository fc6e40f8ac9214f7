const VERDICT_TONES = { normal: "good", active: "unknown", idle: "unknown", closing: "unknown", connecting: "info" };
const toneOf = (verdict) => VERDICT_TONES[verdict] ?? "warning";

function sortable(title, sort, column) {
  const isSorted = view.sort === sort;
  return {
    ...column,
    title: link({ sort, reverse: Number(isSorted && !view.reverse) }, {}, title),
    sorted: isSorted ? (view.reverse ? "descending" : "ascending") : null,
  };
}

function showFlows(listing) {
  fill("counts", Object.entries(listing.counts).map(([verdict, flows]) =>
    link({ search: view.search === verdict ? "" : verdict }, { class: `tag ${toneOf(verdict)}` }, `${count(flows)} ${verdict}`)));
  const columns = [
    sortable("Verdict", "verdict", { cell: (it) => tag(it.verdict, toneOf(it.verdict)) }),
    sortable("Local port", "port", { kind: "address", cell: (it) => it.local }),
    sortable("Peer", "peer", { kind: "address", cell: (it) => [it.peer, it.peer_name && quiet(` ${it.peer_name}`)] }),
    sortable("Process", "process", { kind: "owner", cell: (it) => it.owner }),
    { title: "Evidence", kind: "quiet wide", cell: (it) => it.evidence },
  ];
  fill("flows-table", listing.flows.length && table(columns, listing.flows));
  const last = view.skip + listing.flows.length;
  const none = view.search ? "No flow matches." : "No flows.";
  fill("flows-pages",
    quiet(listing.flows.length ? `${count(view.skip + 1)} to ${count(last)} of ${count(listing.matches)}.` : listing.note ? "" : none, ` ${listing.note ?? ""}`),
    view.skip && link({ skip: Math.max(view.skip - listing.page_size, 0) }, { class: "button" }, "Previous"),
    last < listing.matches && link({ skip: last }, { class: "button" }, "Next"));
}

let typing = null;
byId("search").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => go(urlOf({ search: target.value }), Boolean(view.search)), 200);
});
