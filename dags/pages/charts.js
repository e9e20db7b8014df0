// Draws Monitoring's charts with Plotly, from what trends.py has put into the page.
"use strict";

const COLOURS = {
  light: ["#2f5fd0", "#d9730d", "#14804a", "#c2298a", "#7a4fd0", "#0aa5c2"],
  dark: ["#7ba2ff", "#f0a450", "#4cc38a", "#f47fc4", "#b79bff", "#4fd8ef"],
};
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function drawCharts() {
  const holder = document.getElementById("charts"), {period, changes, charts} = JSON.parse(holder.dataset.trends);
  const theme = document.documentElement.style.colorScheme || (prefersDark.matches ? "dark" : "light");
  const card = getComputedStyle(holder.querySelector("section"));
  const soft = getComputedStyle(holder.querySelector(".note")).color, grid = card.borderTopColor;
  const [first, last] = period.map(time => Date.parse(`${time}Z`)), room = (last - first) * 0.03;
  const range = [first - room, last + room].map(time => new Date(time).toISOString().slice(0, -1));
  const axis = {gridcolor: grid, zerolinecolor: grid, automargin: true};

  holder.querySelectorAll(".chart").forEach(async (place, number) => {
    const chart = charts[number], named = chart.lines.filter(line => line.name);
    const most = Math.max(...chart.lines.map(line => line.x.length));
    const traces = chart.lines.flatMap(({name, x, y, text, limits}, index) => {
      const color = name ? COLOURS[theme][named.findIndex(line => line.name === name)] : soft;
      const shared = {name: name ?? "earlier versions", legendgroup: `${index}`, type: "scatter"};
      return [
        // A count holds for the whole of its window, however long that is.
        {...shared, x, y, text, mode: "lines+markers", hovertemplate: "%{text}<extra></extra>",
         line: {color, width: 1.8, shape: chart.counts ? "vh" : "linear"}, marker: {size: most > 60 ? 2.5 : 6}},
        ...limits.map(limit => ({...shared, ...limit, meta: "limit", mode: "lines", hoverinfo: "skip", showlegend: false,
                                 opacity: 0.7, line: {color, width: 1, dash: "dot", shape: "vh"}})),
      ];
    });
    await Plotly.react(place, traces, {
      uirevision: true, showlegend: true, hovermode: "x unified", margin: {l: 56, r: 8, t: 18, b: 40},
      paper_bgcolor: card.backgroundColor, plot_bgcolor: card.backgroundColor,
      font: {family: card.fontFamily, size: 12, color: soft},
      hoverlabel: {bgcolor: card.backgroundColor, bordercolor: soft, font: {color: card.color}},
      legend: {orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom"},
      xaxis: {...axis, type: "date", range, tickangle: 0, hoverformat: "%Y-%m-%d %H:%M UTC", title: {text: "end of the window, UTC", standoff: 6, font: {size: 12}}},
      yaxis: {...axis, fixedrange: true, rangemode: chart.from_zero ? "tozero" : "normal", title: {text: chart.axis, standoff: 8, font: {size: 12}}},
      shapes: changes.map(({time}) => ({type: "line", x0: time, x1: time, yref: "paper", y0: 0, y1: 1, layer: "below",
                                        opacity: 0.6, line: {color: soft, width: 1}})),
      annotations: changes.map(({time, text}) => ({x: time, yref: "paper", y: 1, yanchor: "bottom", yshift: -4,
                                                   showarrow: false, text: "▼", hovertext: text})),
    }, {displayModeBar: false, responsive: true, doubleClick: "reset"});
    place.removeAllListeners("plotly_click");
    place.on("plotly_click", ({points: [{data, pointIndex}]}) =>
      location.assign(`${holder.dataset.windows}/${Date.parse(`${data.x[pointIndex]}Z`) / 1000}`));
  });
}

addEventListener("DOMContentLoaded", drawCharts);
addEventListener("storage", drawCharts);
prefersDark.addEventListener("change", drawCharts);
