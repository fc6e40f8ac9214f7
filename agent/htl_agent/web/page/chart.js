const CHART_HEIGHT = 150;
const LEAST_TOPS = new Map([["bit/s", 1e4], ["/s", 4]]); // so that noise does not fill a chart
const OUTLIERS = 2; // so many points may lie above a chart, where they are marked
const OBJECTIVES_HIGH = 8; // a chart that is any higher would press its objective to the floor
const LEAST_DRAG = 6; // pixels
const NO_ANSWER = { label: "no answer for", color: "critical", style: "crosses" };
const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// One uPlot chart. A drag zooms all charts, and a click shows that moment.
class Chart {
  // A series has a label, a color, and a style: "line", "dashed", "points", "crosses",
  // "lower" or "upper". Those that `setsScale` decide how high the chart is, with its objective.
  constructor(place, unit, series) {
    this.format = formatter(unit);
    this.marks = [];
    this.lines = series;
    // A band reaches down from "upper" to "lower", or else to the first series.
    const [upper, lower] = ["upper", "lower"].map((style) => 1 + series.findIndex((it) => it.style === style));
    const axis = {
      stroke: () => color("quiet"), font: "11px system-ui, sans-serif", ticks: { show: false },
      grid: { stroke: () => color("grid"), width: 1 },
    };
    const options = {
      width: place.clientWidth, height: CHART_HEIGHT, padding: [10, 26, 0, 0],
      scales: {
        x: { range: () => [this.range?.since ?? 0, this.range?.until ?? 1] },
        y: { range: ({ data }, _, most) => [0, unit === "percent" ? 100 : Math.max(1.1 * (topOf(series, data) ?? most), LEAST_TOPS.get(unit) ?? 0) || 1] },
      },
      axes: [
        { ...axis, size: 24, space: (_, __, since, until) => (until - since < 240 ? 70 : 46), values: (_, ticks, ...rest) => ticks.map((it) => timeTick(it, rest.at(-1))) },
        { ...axis, size: 64, space: 28, values: (_, ticks) => ticks.map((it) => (it ? this.format(it) : "0")) },
      ],
      series: [{ label: "at", value: (_, time) => (time == null ? MISSING : when(time)) }, ...series.map((it) => this.series(it))],
      legend: { markers: { stroke: (_, index) => `var(--${series[index - 1]?.color})` } },
      bands: upper ? [{ series: [upper, lower || 1], fill: () => color("band") }] : [],
      cursor: {
        y: false,
        sync: { key: "all", filters: { pub: (type) => type !== "mousedown" && type !== "mouseup" } },
        drag: { setScale: false, dist: LEAST_DRAG },
        bind: { dblclick: () => null },
      },
      hooks: {
        drawClear: [() => this.drawFindings()],
        draw: [() => this.drawObjective(), () => this.drawOffScale(), () => this.drawMoment()],
        setSelect: [(plot) => this.zoom(plot.select)],
        setCursor: [(plot) => plot.cursor.idx == null && this.showMomentInLegend()],
      },
    };
    this.plot = new uPlot(options, [[], ...series.map(() => [])], place);
    this.plot.over.addEventListener("click", (event) => {
      go(urlOf({ ...momentView(this.plot.posToVal(event.offsetX, "x"), this.range), ...sameCharts() }));
    });
    this.zoomByTouch();
    this.resizing = new ResizeObserver(() => this.plot.setSize({ width: place.clientWidth, height: CHART_HEIGHT }));
    this.resizing.observe(place);
  }

  series({ label, color: name, style = "line", isObjective }) {
    const stroke = () => color(name);
    const common = { label, stroke, value: (plot, _, series, index) => this.format(nearValue(plot.data[series], index)) };
    if (style === "crosses" || isObjective) return { ...common, auto: false, paths: () => null, points: { show: false } };
    if (style === "points") return { ...common, paths: () => null, points: { show: true, size: 4, width: 0, fill: stroke } };
    if (style === "lower" || style === "upper") return { ...common, class: "bound", width: 0, points: { show: false } };
    const points = { show: false, size: 4, width: 0, fill: stroke, filter: lonePoints };
    return { ...common, width: 1.5, dash: style === "dashed" ? [5, 4] : [], points };
  }

  // `marks` are findings. Those that are `near` this chart's subject shade it from top to bottom.
  show(data, range, at, marks) {
    Object.assign(this, { range, at, marks });
    this.plot.setData(data);
    queueMicrotask(() => this.plot.cursor.idx == null && this.showMomentInLegend());
  }

  showMomentInLegend() {
    const times = this.plot?.data[0] ?? [];
    if (!times.length) return;
    const index = this.plot.valToIdx(this.at);
    const reach = Math.max(3 * (times[1] - times[0]) || 0, 15);
    if (Math.abs(times[index] - this.at) <= reach) this.plot.setLegend({ idx: index }, false);
  }

  zoom({ left, width }) {
    if (!width) return;
    const [since, until] = [left, left + width].map((it) => this.plot.posToVal(it, "x"));
    this.plot.setSelect({ width: 0, height: 0 }, false);
    const at = view.at >= since && view.at <= until ? view.at : (since + until) / 2;
    go(urlOf({ at, until, span: Math.round(until - since), unzoomed: view.unzoomed || view.span, ...sameCharts() }));
  }

  // uPlot follows only the mouse.
  zoomByTouch() {
    const { over } = this.plot;
    let start = null;
    const selection = ({ offsetX }) => {
      const x = Math.min(Math.max(offsetX, 0), over.clientWidth);
      return { left: Math.min(start, x), width: Math.abs(x - start), top: 0, height: over.clientHeight };
    };
    const on = (type, act) => over.addEventListener(type, (event) => event.pointerType === "touch" && act(event));
    on("pointerdown", (event) => (start = event.offsetX));
    on("pointermove", (event) => this.plot.setSelect(selection(event), false));
    on("pointercancel", () => this.plot.setSelect({ width: 0, height: 0 }, false));
    on("pointerup", (event) => selection(event).width > 2 * LEAST_DRAG && this.zoom(selection(event)));
  }

  // From side to side, also where nothing was measured.
  drawObjective() {
    const { ctx, bbox, data } = this.plot;
    const objective = data.find((_, index) => this.lines[index - 1]?.isObjective)?.[0];
    if (!objective) return;
    const y = this.plot.valToPos(objective, "y", true);
    ctx.save();
    ctx.fillStyle = color("quiet");
    for (let x = 0; x < bbox.width; x += 9 * devicePixelRatio) ctx.fillRect(bbox.left + x, y, 5 * devicePixelRatio, 1.5 * devicePixelRatio);
    ctx.restore();
  }

  // Along the top: a cross for each wait without an answer, and an arrow for each value above it.
  drawOffScale() {
    if (!this.range) return;
    const { ctx, bbox, data, scales } = this.plot;
    ctx.save();
    Object.assign(ctx, { font: `bold ${11 * devicePixelRatio}px system-ui, sans-serif`, textAlign: "center", textBaseline: "top" });
    this.lines.forEach((line, index) => {
      const isOff = line.style === "crosses" ? (it) => it != null : (it) => line.setsScale && it > scales.y.max;
      let last = -Infinity;
      ctx.fillStyle = color(line.color);
      data[index + 1].forEach((value, at) => {
        if (!isOff(value) || this.x(data[0][at]) - last < 7 * devicePixelRatio) return;
        last = this.x(data[0][at]);
        ctx.fillText(line.style === "crosses" ? "×" : "▲", last, bbox.top);
      });
    });
    ctx.restore();
  }

  x(time) {
    return this.plot.valToPos(Math.min(Math.max(time, this.range.since), this.range.until), "x", true);
  }

  drawFindings() {
    if (!this.range) return;
    const { ctx, bbox } = this.plot;
    ctx.save();
    for (const mark of this.marks.toReversed()) { // the worst ends up on top
      const left = this.x(mark.start);
      const width = Math.max(this.x(mark.end ?? Infinity) - left, 2 * devicePixelRatio);
      ctx.fillStyle = color(mark.severity);
      ctx.globalAlpha = 1;
      ctx.fillRect(left, bbox.top - 7 * devicePixelRatio, width, 3 * devicePixelRatio);
      ctx.globalAlpha = 0.13;
      if (mark.near) ctx.fillRect(left, bbox.top, width, bbox.height);
    }
    ctx.restore();
  }

  drawMoment() {
    if (!this.range || view.at === null || view.at < this.range.since || view.at > this.range.until) return;
    const { ctx, bbox } = this.plot;
    ctx.save();
    ctx.fillStyle = color("ink");
    ctx.fillRect(this.x(view.at), bbox.top, devicePixelRatio, bbox.height);
    ctx.restore();
  }

  destroy() {
    this.resizing.disconnect();
    this.plot.destroy();
  }
}

const sameCharts = () => ({ chart: chartedEndpoints(shown.moment).join() });

// A few stray values do not set it, and nor does an interval.
function topOf(series, data) {
  const valuesOf = (role) => series.flatMap((it, index) => (it[role] ? data[index + 1] : [])).filter((it) => it != null).sort((a, b) => b - a);
  const [measured, [objective], [reference = 0]] = ["setsScale", "isObjective", "isReference"].map(valuesOf);
  if (!measured.length) return objective;
  const typical = measured.length > 10 * OUTLIERS ? measured[OUTLIERS] : measured[0];
  const top = Math.max(measured.find((it) => it <= 2 * typical), reference);
  return objective ? Math.min(Math.max(top, objective), OBJECTIVES_HIGH * objective) : top;
}

// Of a `{times, series}` from the agent, as uPlot takes them.
function columnsOf(source, ...names) {
  const times = source?.times ?? [];
  return [times, ...names.map((name) => (source && Object.hasOwn(source.series, name) ? source.series[name] : times.map(() => null)))];
}

// A folded wait lies over all of its minutes, and only a finding tells when in them it was.
function whileFound(waits, times, marks) {
  const isFound = (time) => marks.some((it) => it.near && it.start <= time && time <= (it.end ?? Infinity));
  const found = waits.map((it, index) => (isFound(times[index]) ? it : null));
  return found.some((it) => it != null) ? found : waits;
}

// `lines` are pairs of a series and its values.
function tileOf(key, unit, caption, times, lines, marks) {
  lines = lines.map((it) => (it?.[0] === NO_ANSWER && past.folded_seconds ? [NO_ANSWER, whileFound(it[1], times, marks)] : it));
  lines = lines.filter((it) => it && (it[0] !== NO_ANSWER || it[1].some((value) => value != null)));
  return { key, unit, caption, marks, series: lines.map(([series]) => series), data: [times, ...lines.map(([, values]) => values)] };
}

// In a joined table, a series is undefined at the other series' times.
function nearValue(values, index) {
  return index == null ? null : [0, -1, 1].map((step) => values[index + step]).find((it) => it !== undefined);
}

function timeTick(time, step) {
  const text = clock(time);
  return step >= 86400 || text === "00:00:00" ? day(time) : text.slice(0, step < 60 ? 8 : 5);
}

// A value with a gap on both sides is part of no line.
function lonePoints(plot, series) {
  const values = plot.data[series];
  return [...values.keys()].filter((it) => values[it] != null && values[it - 1] == null && values[it + 1] == null);
}

// Keeps a tile with a chart in `place` for each of `tiles`, and reuses those that are there.
function showTiles(place, tiles, range, at, error) {
  const kept = (place.tiles ??= new Map());
  for (const [key, { node, chart }] of kept) {
    if (tiles.some((it) => it.key === key)) continue;
    chart.destroy();
    node.remove();
    kept.delete(key);
  }
  tiles.forEach((tile, index) => {
    const made = kept.get(tile.key) ?? { node: html("figure", "", html("figcaption", ""), html("div", "plot")) };
    const { node } = made;
    if (place.children[index] !== node) place.insertBefore(node, place.children[index] ?? null);
    const shape = JSON.stringify([tile.unit, tile.series]);
    if (made.shape !== shape) {
      made.chart?.destroy();
      kept.set(tile.key, Object.assign(made, { shape, chart: new Chart(node.lastChild, tile.unit, tile.series) }));
    }
    fill(node.firstChild, ...tile.caption);
    node.classList.toggle("empty", !tile.data.slice(1).some((values) => values.some((it) => it != null)));
    node.lastChild.dataset.empty = error ? "The history cannot be shown" : "No data in this span";
    made.chart.show(tile.data, range, at, tile.marks);
  });
}

const marksFor = (findings, isNear) =>
  findings.filter((it) => it.severity !== "info" || isNear(it)).map((it) => ({ ...it, near: isNear(it) }));
