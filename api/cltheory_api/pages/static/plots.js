// Draws each element that has a data-figure. Plotly is large, so it waits for the first.
const PLOTLY = document.currentScript.dataset.plotly;
let plotly;

async function drawPlots() {
  const plots = document.querySelectorAll("[data-figure]");
  if (!plots.length) return;
  await (plotly ??= new Promise((onload) => document.head.append(made("script", { src: PLOTLY, onload }))));
  const style = getComputedStyle(document.documentElement);
  const [paper, ink, line] = ["paper", "ink", "line"].map((name) => style.getPropertyValue(`--${name}`));
  const mouse = matchMedia("(pointer: fine)").matches;
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true, fixedrange: !mouse, exponentformat: "e", minorloglabels: "complete" };
  const layout = {
    font: { color: ink, family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: paper, plot_bgcolor: paper, showlegend: false, hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: paper, bordercolor: ink, font: { color: ink } },
    annotationdefaults: { bgcolor: paper, opacity: 0.85, font: { size: 11 } },
    margin: { l: 40, r: 14, t: 8, b: 30 }, xaxis: axis, yaxis: axis,
  };
  for (const plot of plots) {
    const wanted = paper + data(plot, "figure");
    if (plot.drawn === wanted) continue;
    plot.drawn = wanted;
    const figure = JSON.parse(data(plot, "figure"));
    const isNew = !plot.firstChild;
    const canvas = plot.firstChild ?? plot.appendChild(made("div"));
    Object.assign(figure.layout, { template: { layout }, uirevision: location.search, dragmode: mouse && "zoom" });
    await Plotly.react(canvas, { ...figure, config: { displayModeBar: false, responsive: true, showTips: false } });
    if (isNew && mouse) canvas.on("plotly_click", ({ points: [{ data }] }) => data.meta && location.assign(data.meta));
  }
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawPlots);
drawPlots();
