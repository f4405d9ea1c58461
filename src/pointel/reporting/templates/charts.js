// Draws the figures of charts.py, and lets the legend pick out one class on every map.
"use strict";
(() => {
  const axis = { gridcolor: "#e9ecf1", zeroline: false, automargin: true, title: { standoff: 8 } };
  const template = {
    layout: {
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#3c4654" },
      margin: { l: 8, r: 8, t: 8, b: 8 },
      xaxis: axis,
      yaxis: axis,
      showlegend: false,
      hovermode: "closest",
      // A finger on a chart should scroll the page.
      dragmode: matchMedia("(pointer: fine)").matches && "zoom",
    },
  };
  const config = { responsive: true, displayModeBar: false, typesetMath: false };
  for (const element of document.querySelectorAll("[data-figure]")) {
    const { data, layout } = embedded.figures[element.dataset.figure];
    Plotly.newPlot(element, data, { ...layout, template }, config);
  }

  const keys = [...document.querySelectorAll("[data-group]")];
  for (const key of keys) {
    key.addEventListener("click", () => {
      const picked = key.getAttribute("aria-pressed") === "false";
      for (const other of keys) other.setAttribute("aria-pressed", picked && other === key);
      for (const map of document.querySelectorAll(".map")) {
        const opacity = map.data.map((trace) => (!picked || trace.group === +key.dataset.group ? 1 : 0.1));
        Plotly.restyle(map, { opacity });
      }
    });
  }
})();
