// Zooming and moving the map, and the swipe between its dates. The state holds both, as `map` and `swipe`.
const MOST_MAP_ZOOM = 64;
const DRAG = 4; // pixels that a pressed pointer may move and still click

// The part of the scene that is shown: its left and top as shares of the scene, and how much it is enlarged.
function viewOf(state) {
  const [left, top, zoom] = state.get("map").split("_").map(Number);
  return limited({ left: left || 0, top: top || 0, zoom: zoom || 1 });
}

function limited(view) {
  const zoom = clamp(view.zoom, 1, MOST_MAP_ZOOM);
  return { left: clamp(view.left, 0, 1 - 1 / zoom), top: clamp(view.top, 0, 1 - 1 / zoom), zoom };
}

function setView(state, view) {
  const { left, top, zoom } = limited(view);
  state.set({ map: zoom > 1 ? [left, top, zoom].map((value) => Number(value.toFixed(5))).join("_") : "" });
}

function shareOf(frame, { clientX, clientY }) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height];
}

// Gives the zoom buttons. `onClick` gets the clicks that were not drags.
function navigate(frame, surface, state, onClick) {
  // What is under that point of the frame stays under it.
  function zoomBy(factor, [x, y] = [0.5, 0.5]) {
    const view = viewOf(state);
    const zoom = clamp(view.zoom * factor, 1, MOST_MAP_ZOOM);
    const shrinkage = 1 / view.zoom - 1 / zoom;
    setView(state, { left: view.left + x * shrinkage, top: view.top + y * shrinkage, zoom });
  }

  let press = null;
  surface.onpointerdown = (event) => (press = { event, view: viewOf(state), moved: false });
  surface.onpointermove = (event) => {
    if (!press || event.buttons !== 1) return;
    press.moved ||= Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) > DRAG;
    if (!press.moved) return;
    surface.setPointerCapture(event.pointerId);
    const [from, to] = [shareOf(frame, press.event), shareOf(frame, event)];
    const { left, top, zoom } = press.view;
    setView(state, { left: left - (to[0] - from[0]) / zoom, top: top - (to[1] - from[1]) / zoom, zoom });
  };
  surface.onclick = (event) => {
    if (!press?.moved) onClick(event);
    press = null;
  };
  frame.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // the plain wheel scrolls the page; a touchpad's pinch has ctrlKey
    event.preventDefault();
    zoomBy(2 ** -clamp(event.deltaY / 60, -1, 1), shareOf(frame, event));
  }, { passive: false });

  const button = (text, ariaLabel, factor) => element("button", { ariaLabel, onclick: () => zoomBy(factor) }, text);
  return element("div", { className: "segments" }, button("−", "Zoom the map out", 0.5), button("Fit", "Show the whole map", 0), button("+", "Zoom the map in", 2));
}

// The earlier date is left of the line. The line can be dragged, and a slider moves it from the keyboard.
// `onClick` gets the clicks that were meant for what lies under the line.
function swipeFor(frame, earlier, state, onClick) {
  const slider = element("input", { id: "swipe", type: "range", max: 100, step: 0.5, ariaLabel: "Swipe between before and after" });
  const line = element("div", { className: "swipe-line" });
  slider.oninput = () => state.set({ swipe: slider.value });
  let moved = false;
  line.onpointerdown = ({ pointerId }) => {
    moved = false;
    line.setPointerCapture(pointerId);
  };
  line.onclick = (event) => moved || onClick(event);
  line.onpointermove = (event) => {
    if (!line.hasPointerCapture(event.pointerId)) return;
    moved = true;
    slider.value = 100 * shareOf(frame, event)[0];
    slider.oninput();
  };
  state.watch(["swipe"], () => {
    slider.value = state.get("swipe") || 50;
    line.style.left = `${slider.value}%`;
    earlier.style.clipPath = `inset(0 ${100 - slider.value}% 0 0)`;
  });
  return [slider, line];
}
