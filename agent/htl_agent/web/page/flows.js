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
    { title: "Evidence", kind: "quiet wide", cell: (it) => [it.finding && html("b", `${it.severity} toned`, `${it.finding}: `), it.evidence] },
  ];
  fill("flows-table", listing.flows.length && table(columns, listing.flows));
  const { skip, matches, page_size } = listing;
  const last = skip + listing.flows.length;
  const none = view.search ? "No flow matches." : "No flows.";
  // Both buttons stay, so that the focus stays on the one that was pressed.
  const button = (name, to, isPossible) => matches > page_size && link({ skip: to }, { class: "button", "aria-disabled": isPossible ? null : true }, name);
  fill("flows-pages",
    quiet(listing.flows.length ? `${count(skip + 1)} to ${count(last)} of ${count(matches)}.` : listing.note ? "" : none, ...withCode(` ${listing.note ?? ""}`)),
    button("Previous", Math.max(skip - page_size, 0), skip > 0),
    button("Next", last, last < matches));
}

// Returns whether they came.
async function refreshFlows(signal) {
  const { at, search, sort, reverse, skip } = view;
  try {
    showFlows(await ask("flows", { at, search, sort, reverse, skip }, signal));
    return true;
  } catch (error) {
    if (signal.aborted) throw error;
    showFlows({ counts: {}, flows: [], note: `The flows cannot be shown. ${reasonOf(error)}` });
    return false;
  }
}

followTyping("search", "search");
