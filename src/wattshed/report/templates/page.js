const charts = [...document.querySelectorAll(".chart")];
for (const chart of charts) {
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  if (layout.showlegend) chart.before(legendFor(chart, data));
  Plotly.newPlot(chart, data, { ...layout, showlegend: false }, {
    displayModeBar: !layout.xaxis.fixedrange,
    modeBarButtons: [["zoomIn2d", "zoomOut2d", "pan2d", "zoom2d", "resetScale2d"]],
    displaylogo: false,
  });
}

// Plotly's own legend takes its room from the plot, which on a phone leaves none. This one wraps above it.
function legendFor(chart, traces) {
  const legend = Object.assign(document.createElement("div"), { className: "key" });
  for (const trace of traces.filter((trace) => trace.name && trace.showlegend !== false)) {
    const isLine = trace.mode?.includes("lines") && !trace.fillcolor;
    const swatch = document.createElement("span");
    swatch.className = isLine ? `swatch line ${trace.line?.dash}` : "swatch";
    swatch.style.color = [trace.fillcolor ?? (isLine ? trace.line?.color : trace.marker?.color)].flat()[0];
    const entry = document.createElement("button");
    entry.append(swatch, trace.name.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&"));
    entry.ariaPressed = trace.visible !== "legendonly";
    const group = traces.flatMap((other, index) => (other.legendgroup ?? other) === (trace.legendgroup ?? trace) ? index : []);
    entry.addEventListener("click", () => {
      entry.ariaPressed = entry.ariaPressed !== "true";
      Plotly.restyle(chart, { visible: entry.ariaPressed === "true" }, group);
    });
    legend.append(entry);
  }
  return legend;
}

// On a phone, a table that is too wide shows each row as a block; see page.css.
function fitTables() {
  for (const table of document.querySelectorAll(".table:not(.wordy)")) {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.scrollWidth > table.clientWidth);
  }
}

function fitCharts() {
  for (const chart of charts) Plotly.relayout(chart, { width: chart.clientWidth });
}

function usePaperWidth(printing) {
  document.querySelector("main").classList.toggle("paper", printing);
  fitCharts();
}

fitTables();
addEventListener("resize", fitTables);
addEventListener("resize", fitCharts);
addEventListener("beforeprint", () => usePaperWidth(true));
addEventListener("afterprint", () => usePaperWidth(false));
