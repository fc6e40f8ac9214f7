const SERIES_COLORS = ["first", "second", "third"];
const PEAKS_FROM_STEP = 5; // seconds to a point, from which a mean would hide a spike

function showHost(moment, past, range) {
  const hasPeaks = past.step >= PEAKS_FROM_STEP || past.folded_seconds > 0;
  const tiles = past.host.charts.map(({ title, unit, causes, series, peak }) => {
    const lines = Object.keys(series).map((label, index) => ({ label, color: SERIES_COLORS[index] }));
    const columns = Object.values(series);
    if (hasPeaks && peak) {
      lines.splice(1, 0, { label: "peak", color: "first", style: "upper" });
      columns.splice(1, 0, peak);
    }
    const marks = marksFor(past.findings, (it) => causes.includes(it.cause));
    return { key: title, unit, caption: [html("h3", "", title)], series: lines, data: [past.host.times, ...columns], marks };
  });
  showTiles(byId("host-tiles"), tiles, range, moment.time, past.error);
}
