const charts = [...document.querySelectorAll(".chart")];
for (const chart of charts) {
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  const zoomable = !layout.xaxis.fixedrange;
  Plotly.newPlot(chart, data, layout, {
    displayModeBar: zoomable,
    modeBarButtons: [["zoomIn2d", "zoomOut2d", "pan2d", "zoom2d", "resetScale2d"]],
    displaylogo: false,
  });
}

function fitCharts() {
  for (const chart of charts) Plotly.relayout(chart, { width: chart.clientWidth });
}

function usePaperWidth(printing) {
  document.querySelector("main").classList.toggle("paper", printing);
  fitCharts();
}

addEventListener("resize", fitCharts);
addEventListener("beforeprint", () => usePaperWidth(true));
addEventListener("afterprint", () => usePaperWidth(false));
