// The viewer: one camera for all panels, the time slider, and the selection.

const byId = (id) => document.getElementById(id);
const arrays = JSON.parse(byId("arrays").textContent).map(([type, text]) => {
  return new window[type](Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
});
const { scene, captions, center, radius, views, initialView, limits } = JSON.parse(
  byId("content").textContent,
  (_, value) => (typeof value?.array === "number" ? arrays[value.array] : value),
);
const [stage, canvas] = [byId("stage"), document.querySelector("canvas")];
const nTimes = scene.times.length;
const camera = { center, radius };
const isEmbedded = window.parent !== window;
const [MIN_PANEL_WIDTH, UNSELECTED_OPACITY] = [180, 0.25];
let [renderer, selection, isRedrawPending] = [null, null, false];

function addElement(parent, tag, className, text = "", style = {}) {
  const element = Object.assign(document.createElement(tag), { className, textContent: text });
  Object.assign(element.style, style);
  parent.append(element);
  return element;
}

function addPanel(panel) {
  const cell = addElement(byId("panels"), "div", "panel");
  addElement(cell, "b", "", panel.title);
  panel.box = addElement(cell, "div", "head");
  panel.ring = addElement(panel.box, "span", "ring");
  panel.sideLabels = ["L", "R"].map((text) => addElement(panel.box, "span", "label side", text));
  for (const label of panel.labels) {
    const [kind, style] = label.badge ? ["label badge", "background"] : ["label", "color"];
    label.element = addElement(panel.box, "span", kind, label.text, { [style]: label.color });
  }
  if (panel.scale) {
    const { label, low, high, colors: ramp } = panel.scale;
    const stops = Array.from({ length: 16 }, (_, i) => `rgb(${getVector(ramp, 17 * i)})`);
    const bar = addElement(cell, "div", "", formatNumber(low));
    addElement(bar, "span", "ramp", "", { background: `linear-gradient(to right, ${stops})` });
    bar.append(formatNumber(high));
    addElement(bar, "div", "", label);
  }
}

const getCurrentFrame = () => (byId("peaks").checked ? nTimes : byId("time").valueAsNumber);

/** Return a position's pixel coordinates in a panel, and its offset towards the camera. */
function projectToScreen(position, { width, height }) {
  const offset = subtract(position, camera.center);
  const scale = Math.min(width, height) / 2 / camera.radius;
  const [x, y, depth] = [camera.right, camera.up, camera.eye].map((axis) => dot(offset, axis));
  return [width / 2 + scale * x, height / 2 - scale * y, depth];
}

const getAnatomicalVector = (vector) => [0, 1, 2].map((i) => dot(vector, getVector(scene.axes, i)));
const setPosition = (element, x, y) => Object.assign(element.style, { left: `${x}px`, top: `${y}px` });

function describeViewpoint() {
  const names = [["left", "right"], ["posterior", "anterior"], ["inferior", "superior"]];
  const words = getAnatomicalVector(camera.eye).flatMap((cosine, axis) =>
    Math.abs(cosine) > 0.3 ? [names[axis][Number(cosine > 0)]] : [],
  );
  return `Viewed from ${words.join(", ")}`;
}

/** Mark the sides at the panel's edges, where no zoom or pan can hide them. */
function drawSideLabels({ sideLabels }, { width, height }) {
  const [x, y, depth] = [camera.right, camera.up, camera.eye].map((a) => getAnatomicalVector(a)[0]);
  const [halfWidth, halfHeight] = [Math.min(width / 2, height) - 12, height / 2 - 12];
  const distance = Math.min(halfWidth / Math.abs(x), halfHeight / Math.abs(y));
  sideLabels.forEach((label, index) => {
    const sign = index ? 1 : -1;
    label.hidden = Math.abs(depth) >= limits.maxSideLabelCosine;
    setPosition(label, width / 2 + sign * distance * x, height / 2 - sign * distance * y);
  });
}

/** Fade the shapes of all sources except the selected one. */
function getOpacity({ name, opacity }) {
  const number = selection?.panel.time_courses.band && name.match(/^source (\d+)/)?.[1];
  return number && Number(number) !== selection.index + 1 ? UNSELECTED_OPACITY * opacity : opacity;
}

function drawSelection(frame) {
  const timeCourses = selection?.panel.time_courses;
  const hint = selectionButtons.length ? "Select a source here or in the scene." : "";
  const text = timeCourses?.names[selection.index] ?? hint;
  if (byId("selection").textContent !== text) byId("selection").textContent = text;
  for (const { button, panel, index } of selectionButtons) {
    button.ariaPressed = panel === selection?.panel && index === selection.index;
  }
  if (!selection) byId("chart").replaceChildren();
  else if (nTimes > 1) drawChart(byId("chart"), scene.times, timeCourses, selection.index, scene.times[frame]);
}

function drawScene() {
  isRedrawPending = false;
  const frame = getCurrentFrame();
  byId("caption").textContent = captions[frame];
  byId("viewpoint").textContent = describeViewpoint();
  drawSelection(frame);
  if (!renderer) return;
  const stageBox = stage.getBoundingClientRect();
  const toPixels = (...lengths) => lengths.map((length) => Math.round(length * devicePixelRatio));
  const [width, height] = toPixels(stageBox.width, stageBox.height);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  renderer.clearCanvas();
  for (const panel of scene.panels) {
    const box = panel.box.getBoundingClientRect();
    const origin = [box.left - stageBox.left, stageBox.bottom - box.bottom];
    const viewport = toPixels(...origin, box.width, box.height);
    renderer.drawShapes(panel.shapes, frame, camera, viewport, getOpacity);
    drawSideLabels(panel, box);
    for (const { element, position } of panel.labels) {
      setPosition(element, ...projectToScreen(position, box));
    }
    panel.ring.hidden = panel !== selection?.panel;
    if (!panel.ring.hidden) {
      const position = getVector(panel.time_courses.positions, selection.index);
      setPosition(panel.ring, ...projectToScreen(position, box));
    }
  }
}

function requestRedraw() {
  if (!isRedrawPending) requestAnimationFrame(drawScene);
  isRedrawPending = true;
}

/** Arrange the panels for the page's width, and fit an enclosing iframe to the page. */
function updateLayout() {
  const [{ length }, width] = [scene.panels, document.body.clientWidth];
  const nColumns = Math.max(Math.min(length, 4, Math.floor(width / MIN_PANEL_WIDTH)), 1);
  const rowHeight = Math.min(width / nColumns + 50, isEmbedded ? 420 : 320);
  byId("panels").style.gridTemplateColumns = `repeat(${nColumns}, 1fr)`;
  stage.style.minHeight = `${Math.ceil(length / nColumns) * rowHeight}px`;
  if (window.frameElement && width) frameElement.style.height = `${document.body.offsetHeight + 1}px`;
  requestRedraw();
}

/** Browsers allow few WebGL contexts, so create one only when the page becomes visible. */
function startRenderer() {
  const gl = canvas.getContext("webgl2", { alpha: false });
  if (gl) renderer = new Renderer(gl, nTimes + 1);
  else stage.textContent = "The 3D scene requires WebGL 2, which this browser lacks.";
  requestRedraw();
}

scene.panels.forEach(addPanel);
const selectionButtons = scene.panels.flatMap(addSelectionButtons);
document.body.classList.toggle("embedded", isEmbedded);
for (const [name, color] of scene.legend) {
  addElement(byId("legend"), "span", "", " ● ", { color });
  byId("legend").append(name);
}
byId("note").textContent = `${scene.note} Drag or arrow keys: rotate; with Shift: pan. \
Pinch or Ctrl+wheel: zoom.`;
byId("time").max = Math.max(nTimes - 1, 0);
byId("timing").hidden = nTimes < 2;
byId("chart").toggleAttribute("hidden", nTimes < 2);
addControls();
resetViewer();
updateLayout();
const resizeObserver = new ResizeObserver(() => requestAnimationFrame(updateLayout));
for (const element of [document.body, stage]) resizeObserver.observe(element);
new IntersectionObserver((entries, observer) => {
  if (!entries.some((entry) => entry.isIntersecting)) return;
  observer.disconnect();
  startRenderer();
}).observe(stage);
