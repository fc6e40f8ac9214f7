// Who calls whom, with the root and its victims marked.
const NODE = { width: 176, line: 17, padding: 9, letters: 16 };
const LABEL = { width: 128, line: 14 };
const FULLY_LABELLED = 14; // with more edges, those that are not harmed have one line or none
const LEAST_SCALE = 0.72; // of the drawing, which then scrolls
const CALLS_LISTED = 100;
const CLOSED = { connect_refused: "refuses connections", connect_timeout: "connections time out", unreachable: "cannot be reached" };
let dagreLoaded = null;
let layout = { key: null };

function loadDagre() {
  return (dagreLoaded ??= new Promise((resolve, reject) => {
    const script = html("script", { src: urlAt("dagre.js") });
    script.onload = resolve;
    script.onerror = () => {
      dagreLoaded = null;
      reject(new Error("The map's layout cannot be loaded."));
    };
    document.head.append(script);
  }));
}

const shortened = (text, most) => (text.length > most ? `${text.slice(0, most / 2)}…${text.slice(-most / 2)}` : text);
const meanAndRate = (it) => it.unanswered ? `no answer for ${lasting(it.mean)}` : joined(it.mean != null && seconds(it.mean), it.rate != null && UNITS["/s"](it.rate));

// The figures of a port that takes no connection are from before, and would read as healthy.
function withClosedPorts(map, incidents) {
  const closed = new Map(incidents.map(({ record }) => [record.incident, record.severity === "critical" && CLOSED[record.root.cause]]));
  const wordsFor = (node) => node.role === "root" && node.incidents?.map((it) => closed.get(it)).find(Boolean);
  const nodes = map.nodes.map((it) => (wordsFor(it) ? { ...it, closed: wordsFor(it) } : it));
  const ids = new Set(nodes.filter((it) => it.closed).map((it) => it.id));
  return { ...map, nodes, edges: map.edges.map((it) => (ids.has(it.callee) ? { ...it, server_mean: null } : it)) };
}

function nodeLines(node) {
  const kinds = { pool: `pool of ${count(node.members ?? 1)}`, leaf: "no agent", client: "clients", service: "service", others: node.harmed && `${count(node.harmed)} of them hurt` };
  const figures = meanAndRate(node);
  return [
    ["name", shortened(node.name, NODE.letters) + (node.unknown ? " †" : "")],
    ["quiet", joined(kinds[node.kind], ["leaf", "client"].includes(node.kind) && node.members > 1 && count(node.members))],
    node.is_silent ? ["toned", "its agent is silent"] : node.closed ? ["toned", node.closed] : ["", figures],
    ["toned", node.role && !node.is_silent && (node.unanswered ? node.usual : slowdownOf(node)) && `usually ${seconds(node.usual)}`],
  ].filter(([, text]) => text);
}

function edgeLines(edge) {
  return [
    ["toned", edge.role === "root" && "ROOT: the path"],
    [edge.role ? "toned" : "", meanAndRate(edge)],
    ["quiet", !edge.unanswered && edge.server_mean != null && `server ${seconds(edge.server_mean)}`],
    ["quiet", edge.network != null && `network ${seconds(edge.network)}`],
  ].filter(([, text]) => text);
}

function arranged(boxes, arrows, rankdir) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir, nodesep: 22, edgesep: 12, ranksep: rankdir === "LR" ? 110 : 60, marginx: 6, marginy: 14 });
  // Names come from the network, so dagre gets only their places.
  boxes.forEach((height, place) => graph.setNode(String(place), { width: NODE.width, height }));
  const bare = rankdir === "LR" ? { width: LABEL.width, height: 1 } : { width: 1, height: 4 * LABEL.line };
  for (const [from, to, height] of arrows) {
    graph.setEdge(String(from), String(to), { ...(height ? { width: LABEL.width, height } : bare), labelpos: "c" });
  }
  dagre.layout(graph);
  const { width, height } = graph.graph();
  return { width, height, axis: rankdir === "LR" ? "x" : "y", nodes: boxes.map((_, place) => graph.node(String(place))), edges: arrows.map(([from, to]) => ({ ...graph.edge(String(from), String(to)), from: graph.node(String(from)), to: graph.node(String(to)) })) };
}

// Sizes do not follow the figures, so the layout changes only when the calls or the marks do.
function layoutOf(nodes, edges, linesOn, room) {
  const places = new Map(nodes.map((it, place) => [it.id, place]));
  const boxes = nodes.map((it) => 2 * NODE.padding + NODE.line * (it.role ? 4 : 3));
  const arrows = edges.map((it) => [places.get(it.caller), places.get(it.callee), LABEL.line * linesOn(it)]);
  const key = JSON.stringify([boxes, arrows, room]);
  if (layout.key !== key) {
    const across = arranged(boxes, arrows, "LR");
    const down = across.width * LEAST_SCALE > room && arranged(boxes, arrows, "TB");
    layout = { key, ...(down && down.width < across.width ? down : across) };
  }
  return layout;
}

const roleTag = (it) => it.role && tag(it.role, markOf(it));
const textLines = (lines, { x, y }, step) =>
  lines.map(([kind, text], index) => svg("text", { class: kind, x, y: y + step * (index - (lines.length - 1) / 2) }, text));
const markOf = (it) => (it.role ? `${it.role} ${it.severity ?? "warning"}` : it.is_silent ? "warning" : "");

function drawnNode(node, box) {
  const [left, top] = [box.x - box.width / 2, box.y - box.height / 2];
  const title = joined(node.name, node.role, ...nodeLines(node).slice(1).map(([, text]) => text), node.hosts?.join(", "), node.unknown);
  const frame = (shift) => svg("rect", { x: left + shift, y: top + shift, width: box.width, height: box.height, rx: 8 });
  const href = node.kind === "others" ? null : urlOf({ focus: view.focus === node.id ? "" : node.id });
  return svg("a", { href, class: `node ${node.kind} ${markOf(node)}`, "aria-label": title },
    svg("title", "", title),
    node.members > 1 && frame(4), frame(0),
    textLines(nodeLines(node), box, NODE.line),
    node.role && svg("g", "role", svg("rect", { x: left + 8, y: top - 9, width: 56, height: 17, rx: 8 }), svg("text", { x: left + 36, y: top }, node.role.toUpperCase())));
}

// An arrow leaves its caller and meets its callee square on, so it passes under no node.
function courseOf({ points, from, to }, axis) {
  const [across, length, breadth] = axis === "x" ? ["y", "width", "height"] : ["x", "height", "width"];
  const sign = Math.sign(to[axis] - from[axis]);
  const inner = points.slice(1, -1);
  const onSide = (box, side, towards) => ({
    [axis]: box[axis] + (side * box[length]) / 2,
    [across]: box[across] + 0.35 * box[breadth] * Math.tanh((towards[across] - box[across]) / (2 * box[breadth])),
  });
  // It passes rows of labels and of nodes in turn, and bends only between them.
  const reaches = axis === "x" ? [LABEL.width / 2, NODE.width / 2] : [2 * LABEL.line, 2 * NODE.line];
  const straights = inner.flatMap((it, index) => [-sign, sign].map((side) => ({ ...it, [axis]: it[axis] + side * reaches[index % 2] })));
  const stops = [onSide(from, sign, inner[0]), ...straights, onSide(to, -sign, inner.at(-1))];
  const at = ({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`;
  const curves = stops.slice(1).map((it, index) => {
    const middle = { [axis]: (stops[index][axis] + it[axis]) / 2 };
    return `C${at({ ...stops[index], ...middle })} ${at({ ...it, ...middle })} ${at(it)}`;
  });
  const angle = (axis === "x" ? 0 : 90) + (sign < 0 ? 180 : 0);
  return { way: `M${at(stops[0])}${curves.join("")}`, tip: `translate(${at(stops.at(-1))}) rotate(${angle})` };
}

function drawnEdge(edge, label, axis, names) {
  const { way, tip } = courseOf(label, axis);
  return svg("g", `edge ${markOf(edge)}`,
    svg("title", "", joined(`${names.get(edge.caller)} calls ${names.get(edge.callee)}`, ...edgeLines(edge).map(([, text]) => text))),
    svg("path", { class: "way", d: way }),
    svg("path", { class: "tip", d: "M1,0L-9,-4.5V4.5Z", transform: tip }));
}

function drawnLabel(edge, { x, y }, most) {
  const lines = edgeLines(edge).slice(0, most);
  const height = LABEL.line * lines.length + 4;
  return lines.length && svg("g", `label ${markOf(edge)}`,
    svg("rect", { x: x - LABEL.width / 2, y: y - height / 2, width: LABEL.width, height, rx: 5 }),
    textLines(lines, { x, y }, LABEL.line));
}

function callTable(edges, names) {
  const end = (id) => html("a", { href: `${urlOf({ focus: id })}#map` }, names.get(id));
  return table([
    { title: "Call", kind: "wide", cell: (it) => [end(it.caller), " → ", end(it.callee), " ", roleTag(it)] },
    { title: "Requests", kind: "number", cell: (it) => it.rate != null && UNITS["/s"](it.rate) },
    meanColumn("At the caller"), timeColumn("Usual", "usual"), timeColumn("At the server", "server_mean"), timeColumn("Network", "network"),
  ], edges);
}

function mapNotes(moment, part, names) {
  const { map } = moment;
  const all = map.nodes.length + (map.left_out ?? 0);
  const drawn = part.nodes.filter((it) => it.kind !== "others").length;
  const isNarrowed = map.nodes.some(isFocused);
  const calls = (isNarrowed ? part.calls : map.edges).toSorted((a, b) => harmOrder(a, b) || trafficOf(b) - trafficOf(a));
  return [
    [...Map.groupBy(part.nodes.filter((it) => it.unknown), (it) => it.unknown)].map(([unknown, nodes]) =>
      html("p", "", html("b", "", `† ${nodes.map((it) => it.name).join(", ")}: `), sentence(unknown))),
    html("p", "quiet", asOf(map.time, moment) && `This map is from ${when(map.time)}. `,
      "An arrow goes from a caller to what it calls. ",
      (drawn < all || part.edges.length === EDGES_DRAWN) && `It shows ${count(drawn)} of ${count(all)} nodes, and their main calls. `,
      isNarrowed ? link({ focus: "" }, {}, "Back to the whole map") : "Click a node to see only its calls, with their times."),
    calls.length && folded(calls.length > CALLS_LISTED ? `The ${CALLS_LISTED} worst and busiest calls` : `${plural(calls.length, "call")}, as a table`, callTable(calls.slice(0, CALLS_LISTED), names)),
  ];
}

async function showMap(moment, signal) {
  const map = moment.map && withClosedPorts(moment.map, moment.incidents);
  const isShown = Boolean(moment.is_fleet ? map?.nodes.length : map?.edges.length);
  byId("map").hidden = !isShown;
  if (!isShown) return;
  const place = byId("map-drawing");
  const part = partOf(map);
  const names = new Map([...map.nodes, ...part.nodes].map((it) => [it.id, it.name]));
  fill("map-notes", ...mapNotes({ ...moment, map }, part, names));
  try {
    await loadDagre();
  } catch (error) {
    return fill(place, html("p", "warning toned", error.message));
  }
  if (signal.aborted) return;
  const nodes = part.nodes.toSorted((a, b) => a.id.localeCompare(b.id));
  const isCalm = !part.nodes.some((it) => it.role);
  const linesOn = (it) => (it.isMerged ? 0 : it.role === "root" ? 4 : it.role || part.edges.length <= FULLY_LABELLED ? 3 : Number(isCalm));
  const edges = part.edges.toSorted((a, b) => keyOf(a).localeCompare(keyOf(b)));
  const before = layout.key;
  const { width, height, ...placed } = layoutOf(nodes, edges, linesOn, place.clientWidth);
  const scale = Math.min(Math.max(place.clientWidth / width, LEAST_SCALE), 1);
  fill(place, svg("svg", { viewBox: `0 0 ${width} ${height}`, width: Math.floor(width * scale), height: Math.floor(height * scale), role: "group", "aria-label": "The map" },
    edges.map((it, index) => drawnEdge(it, placed.edges[index], placed.axis, names)),
    edges.map((it, index) => drawnLabel(it, placed.edges[index], linesOn(it))),
    nodes.map((it, index) => drawnNode(it, placed.nodes[index]))));
  if (layout.key !== before) place.scrollLeft = scale * placed.nodes[nodes.indexOf(part.nodes[0])].x - place.clientWidth / 2;
}
