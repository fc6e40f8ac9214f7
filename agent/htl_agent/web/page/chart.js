const [TIME, PREDICTION, LOWER, UPPER, MEASURED, VERSION] = [0, 1, 2, 3, 4, 5];

// Stretches of points that have the column, so that a gap is drawn as a gap.
function runs(points, column) {
  const found = [[]];
  for (const point of points) point[column] === null ? found.push([]) : found.at(-1).push(point);
  return found.filter((run) => run.length);
}

function ticksUpTo(top) {
  const power = 10 ** Math.floor(Math.log10(top / 3));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= top / 4);
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, index) => index * step);
}

function chart(points, width) {
  const [height, left, top, bottom] = [190, 46, 16, 20];
  const end = points.at(-1)[TIME];
  const start = Math.min(points[0][TIME], end - 60);
  const ticks = ticksUpTo(Math.max(...points.flatMap((it) => [it[UPPER], it[MEASURED]])) || 1);
  const x = (time) => left + ((time - start) / (end - start)) * (width - left - 2);
  const y = (value) => height - bottom - (value / ticks.at(-1)) * (height - top - bottom);
  const path = (run, column) => run.map((it) => `${x(it[TIME]).toFixed(1)},${y(it[column]).toFixed(1)}`);
  const label = (text, at, level, anchor) => svg("text", { x: at, y: level, "text-anchor": anchor }, text);

  const parts = ticks.flatMap((tick) => [
    svg("line", { class: "grid", x1: left, x2: width, y1: y(tick), y2: y(tick) }),
    label(number(tick), left - 6, y(tick) + 4, "end"),
  ]);
  parts.push(label(clock(start), left, height - 4, "start"), label(clock(end), width, height - 4, "end"));
  for (const run of runs(points, UPPER)) {
    const outline = [...path(run, UPPER), ...path(run, LOWER).reverse()];
    parts.push(svg("polygon", { class: "band", points: outline.join(" ") }));
  }
  for (const [column, name] of [[MEASURED, "measured"], [PREDICTION, "predicted"]]) {
    for (const run of runs(points, column)) {
      parts.push(svg("path", { class: `line ${name}`, d: `M${path(run, column).join("L")}h0` }));
    }
  }
  let labelled = -Infinity;
  points.forEach((point, index) => {
    if (!index || point[VERSION] === null || point[VERSION] === points[index - 1][VERSION]) return;
    const at = x(point[TIME]);
    parts.push(svg("line", { class: "change", x1: at, x2: at, y1: top - 2, y2: height - bottom }));
    if (at - labelled < 44) return;
    labelled = at;
    parts.push(label(point[VERSION] ? `v${point[VERSION]}` : "median", Math.min(at, width - 20), 10, "middle"));
  });
  return svg("svg", { width, height, role: "img", "aria-label": "Predicted and measured over time" }, ...parts);
}
