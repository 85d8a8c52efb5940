// Camera controls and selection, by mouse, touch and keyboard. The state is in viewer.js.

const [ZOOM_STEP, ZOOM_RANGE, KEY_STEP, MAX_CLICK_DISTANCE] = [1.25, [0.05, 4], 20, 6];

function setView(view) {
  const [eye, right] = [view.eye, cross(view.up, view.eye)].map(normalize);
  Object.assign(camera, { eye, right, up: cross(eye, right) });
  requestRedraw();
}

function resetViewer() {
  selection = null;
  Object.assign(camera, { center, radius });
  byId("time").value = Math.max(scene.frame, 0);
  byId("peaks").checked = scene.frame < 0;
  setView(views[initialView]);
}

function zoomCamera(factor) {
  const [low, high] = ZOOM_RANGE.map((limit) => limit * radius);
  camera.radius = Math.min(Math.max(camera.radius / factor, low), high);
  requestRedraw();
}

function moveCamera(dx, dy, isPanning) {
  if (isPanning) {
    const { clientWidth, clientHeight } = scene.panels[0].box;
    const step = (2 * camera.radius) / Math.min(clientWidth, clientHeight);
    const { right, up } = camera;
    camera.center = camera.center.map((value, i) => value + step * (dy * up[i] - dx * right[i]));
  } else {
    [camera.eye, camera.right] = rotateAxes(camera.eye, camera.right, -dx / 120);
    [camera.eye, camera.up] = rotateAxes(camera.eye, camera.up, dy / 120);
  }
  requestRedraw();
}

function selectLocation(panel, index) {
  selection = { panel, index };
  camera.center = getVector(panel.time_courses.positions, index);
  requestRedraw();
}

/** Select the frontmost or largest point under a click, or else the nearest within snapRadius. */
function pickLocation(event) {
  const panel = scene.panels.find(({ box }) => box.contains(event.target));
  if (!panel?.time_courses) return;
  const [{ time_courses: timeCourses }, box] = [panel, panel.box.getBoundingClientRect()];
  const peaks = getFrame(timeCourses.values, timeCourses.names.length, nTimes);
  let [bestScore, bestIndex] = [-limits.snapRadius, null];
  timeCourses.names.forEach((_, index) => {
    const [x, y, depth] = projectToScreen(getVector(timeCourses.positions, index), box);
    const distance = Math.hypot(box.left + x - event.clientX, box.top + y - event.clientY);
    const rank = timeCourses.opaque ? 1e3 + depth : Math.abs(peaks[index]);
    const score = distance < limits.pickRadius ? rank : -distance;
    if (score > bestScore) [bestScore, bestIndex] = [score, index];
  });
  if (bestIndex !== null) selectLocation(panel, bestIndex);
}

function addPointerListeners() {
  const pointers = new Map();
  let dragDistance = 0;
  const getOffset = (a, b) => [a.clientX - b.clientX, a.clientY - b.clientY];
  stage.addEventListener("pointerdown", (event) => {
    pointers.set(event.pointerId, event);
    dragDistance = pointers.size > 1 ? Infinity : 0;
  });
  addEventListener("pointermove", (event) => {
    if (!event.buttons) pointers.delete(event.pointerId); // released outside the page
    const previous = pointers.get(event.pointerId);
    if (!previous) return;
    pointers.set(event.pointerId, event);
    const [dx, dy] = getOffset(event, previous);
    const other = [...pointers.values()].find((pointer) => pointer !== event);
    dragDistance += Math.hypot(dx, dy);
    if (!other) return moveCamera(dx, dy, event.shiftKey);
    const getSpan = (pointer) => Math.max(Math.hypot(...getOffset(pointer, other)), 1);
    zoomCamera(getSpan(event) / getSpan(previous));
    moveCamera(dx / 2, dy / 2, true);
  });
  addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && dragDistance < MAX_CLICK_DISTANCE) pickLocation(event);
  });
  addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  stage.addEventListener("wheel", (event) => {
    if (isEmbedded && !event.ctrlKey) return; // let the parent page scroll
    event.preventDefault();
    zoomCamera(Math.exp(-Math.sign(event.deltaY) / 10));
  }, { passive: false });
}

function addButton(parent, text, handleClick) {
  const button = addElement(parent, "button", "", text);
  button.addEventListener("click", handleClick);
  return button;
}

/** Add a button for each source, or for the maximum of each map. */
function addSelectionButtons(panel) {
  const { names = [], values, band } = panel.time_courses ?? {};
  if (!names.length) return [];
  const peaks = getFrame(values, names.length, nTimes).map(Math.abs);
  const maximum = peaks.reduce((best, value, index) => (value > peaks[best] ? index : best), 0);
  const suffix = scene.panels.length > 1 ? `: ${panel.title}` : "";
  return (band ? [...names.keys()] : [maximum]).map((index) => {
    const text = band ? `Source ${index + 1}` : `Maximum${suffix}`;
    const button = addButton(byId("sources"), text, () => selectLocation(panel, index));
    return { button, panel, index };
  });
}

function addControls() {
  for (const [name, view] of Object.entries(views)) {
    addButton(byId("views"), name, () => setView(view));
  }
  const keyActions = {
    ArrowLeft: (event) => moveCamera(-KEY_STEP, 0, event.shiftKey),
    ArrowRight: (event) => moveCamera(KEY_STEP, 0, event.shiftKey),
    ArrowUp: (event) => moveCamera(0, -KEY_STEP, event.shiftKey),
    ArrowDown: (event) => moveCamera(0, KEY_STEP, event.shiftKey),
    "+": () => zoomCamera(ZOOM_STEP),
    "-": () => zoomCamera(1 / ZOOM_STEP),
    Escape: resetViewer,
  };
  addButton(byId("camera"), "Zoom in", keyActions["+"]);
  addButton(byId("camera"), "Zoom out", keyActions["-"]);
  addButton(byId("camera"), "Reset", resetViewer);
  stage.addEventListener("keydown", (event) => {
    if (!keyActions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keyActions[event.key](event);
  });
  byId("time").addEventListener("input", () => {
    byId("peaks").checked = false;
    requestRedraw();
  });
  byId("peaks").addEventListener("input", requestRedraw);
  addPointerListeners();
}
