const CHART_HEIGHT = 150;
const LEAST_TOPS = new Map([["bit/s", 1e4], ["/s", 4]]); // so that noise does not fill a chart
const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// One uPlot chart. A drag zooms all charts, and a click shows that moment.
class Chart {
  // A series has a label, a color, and a style: "line", "dashed", "points", "lower" or "upper".
  constructor(place, unit, series) {
    this.format = formatter(unit);
    this.marks = [];
    // A band reaches down from "upper" to "lower", or else to the first series.
    const [upper, lower] = ["upper", "lower"].map((style) => 1 + series.findIndex((it) => it.style === style));
    const axis = {
      stroke: () => color("quiet"), font: "11px system-ui, sans-serif", ticks: { show: false },
      grid: { stroke: () => color("grid"), width: 1 },
    };
    const options = {
      width: place.clientWidth, height: CHART_HEIGHT, padding: [10, 14, 0, 0],
      scales: {
        x: { range: () => [this.range?.since ?? 0, this.range?.until ?? 1] },
        y: { range: (_, least, most) => [0, unit === "percent" ? Math.max(most, 100) : Math.max(1.1 * most, LEAST_TOPS.get(unit) ?? 0) || 1] },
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
        drag: { setScale: false, dist: 6 },
        bind: { dblclick: () => null },
      },
      hooks: {
        drawClear: [() => this.drawFindings()],
        draw: [() => this.drawMoment()],
        setSelect: [(plot) => this.zoom(plot.select)],
        setCursor: [(plot) => plot.cursor.idx == null && this.showMomentInLegend()],
      },
    };
    this.plot = new uPlot(options, [[], ...series.map(() => [])], place);
    this.plot.over.addEventListener("click", (event) => {
      go(urlOf(momentView(this.plot.posToVal(event.offsetX, "x"), this.range)));
    });
    this.resizing = new ResizeObserver(() => this.plot.setSize({ width: place.clientWidth, height: CHART_HEIGHT }));
    this.resizing.observe(place);
  }

  series({ label, color: name, style = "line" }) {
    const stroke = () => color(name);
    const common = { label, stroke, value: (plot, _, series, index) => this.format(nearValue(plot.data[series], index)) };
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
    go(urlOf({ at, until, span: Math.round(until - since) }));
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
function showTiles(place, tiles, range, at) {
  const kept = (place.tiles ??= new Map());
  const wanted = new Map(tiles.map((it) => [JSON.stringify([it.key, it.unit, it.series]), it]));
  for (const [key, { node, chart }] of kept) {
    if (wanted.has(key)) continue;
    chart.destroy();
    node.remove();
    kept.delete(key);
  }
  [...wanted].forEach(([key, tile], index) => {
    const node = kept.get(key)?.node ?? html("figure", "", html("figcaption", ""), html("div", "plot"));
    if (place.children[index] !== node) place.insertBefore(node, place.children[index] ?? null);
    if (!kept.has(key)) kept.set(key, { node, chart: new Chart(node.lastChild, tile.unit, tile.series) });
    fill(node.firstChild, ...tile.caption);
    node.classList.toggle("empty", !tile.data.slice(1).some((values) => values.some((it) => it != null)));
    kept.get(key).chart.show(tile.data, range, at, tile.marks);
  });
}

const marksFor = (findings, isNear) =>
  findings.filter((it) => it.severity !== "info" || isNear(it)).map((it) => ({ ...it, near: isNear(it) }));
