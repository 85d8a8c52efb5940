// SVG chart of the picked time course.

const formatNumber = (value) => String(Number(value.toPrecision(3)));

function addSvgElement(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  parent.append(element);
}

/** Draw time course `index` over `times` (s), marking the time `cursor` if defined. */
function drawChart(svg, times, { values, band, names, label }, index, cursor) {
  const count = names.length;
  const getColumn = (array, start) => Array.from(times, (_, t) => array[start + t * count + index]);
  const series = getColumn(values, 0);
  const [lower, upper] = [0, values.length].map((i) => (band ? getColumn(band, i) : series));
  const [low, high] = [Math.min(0, ...lower), Math.max(0, ...upper)];
  const [start, end] = [times[0], times.at(-1)];
  const x = (time) => 60 + (345 * (time - start)) / (end - start);
  const y = (value) => 135 - (110 * (value - low)) / (high - low || 1);
  const toPoints = (series) => series.map((value, t) => `${x(times[t])},${y(value)}`);
  const addShape = (...parts) => addSvgElement(svg, ...parts);
  const middle = { "text-anchor": "middle" };

  svg.replaceChildren();
  const outline = [...toPoints(upper), ...toPoints(lower).reverse()];
  addShape("polygon", { points: outline, fill: "#00000026" });
  const lineStyle = { fill: "none", stroke: "black", "stroke-width": 2 };
  addShape("polyline", { points: toPoints(series), ...lineStyle });
  addShape("path", { d: `M60,25V135M60,${y(0)}H405`, stroke: "black" });
  if (cursor !== undefined) addShape("path", { d: `M${x(cursor)},25V135`, stroke: "#D55E00" });
  for (const time of [start, (start + end) / 2, end]) {
    addShape("text", { x: x(time), y: 150, ...middle }, formatNumber(1e3 * time));
  }
  for (const value of [low, high]) {
    addShape("text", { x: 55, y: y(value) + 4, "text-anchor": "end" }, formatNumber(value));
  }
  addShape("text", { x: 232, y: 166, ...middle }, "Time (ms)");
  addShape("text", { transform: "translate(14,80) rotate(-90)", ...middle }, label);
  if (band) addShape("text", { x: 232, y: 14, ...middle }, "Mean and 90% credible band");
}
