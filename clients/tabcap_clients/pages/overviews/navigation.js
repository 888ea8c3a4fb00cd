// Zooming and moving the map, and the swipe between its dates. The state holds both, as `map` and `swipe`.
const MOST_MAP_ZOOM = 64;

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

// Gives the zoom buttons.
function navigate(drawing, state, onClick) {
  function pan(x, y) {
    const { left, top, zoom } = viewOf(state);
    const { width, height } = drawing.getBoundingClientRect();
    setView(state, { left: left - x / width / zoom, top: top - y / height / zoom, zoom });
  }

  // What is under the point stays under it.
  function zoomBy(factor, point) {
    const { left, top, width, height } = drawing.getBoundingClientRect();
    const [x, y] = point ? [(point[0] - left) / width, (point[1] - top) / height] : [0.5, 0.5];
    const view = viewOf(state);
    const zoom = clamp(view.zoom * factor, 1, MOST_MAP_ZOOM);
    const shrinkage = 1 / view.zoom - 1 / zoom;
    setView(state, { left: view.left + x * shrinkage, top: view.top + y * shrinkage, zoom });
  }

  followGestures(drawing, { pan, zoom: zoomBy, onClick, takesWheel: ({ ctrlKey, metaKey }) => ctrlKey || metaKey });
  const button = (text, ariaLabel, factor) => element("button", { ariaLabel, onclick: () => zoomBy(factor) }, text);
  return element("div", { className: "segments" }, button("−", "Zoom the map out", 0.5), button("Fit", "Show the whole map", 0), button("+", "Zoom the map in", 2));
}

// The earlier date is left of the line. The line can be dragged, and a slider moves it from the keyboard.
// `onClick` gets the clicks that were meant for what lies under the line.
function swipeFor(frame, earlier, state, onClick) {
  const slider = element("input", { id: "swipe", type: "range", max: 100, step: "any", ariaLabel: "Swipe between before and after" });
  const line = element("div", { className: "swipe-line" });
  const moveTo = (percentage) => state.set({ swipe: Number(clamp(percentage, 0, 100).toFixed(2)) });
  slider.oninput = () => moveTo(slider.valueAsNumber);
  const pan = (x) => moveTo(slider.valueAsNumber + (100 * x) / frame.clientWidth);
  followGestures(line, { pan, zoom() {}, onClick, takesWheel: () => false });
  state.watch(["swipe"], () => {
    slider.value = state.get("swipe") || 50;
    line.style.left = `${slider.value}%`;
    earlier.style.clipPath = `inset(0 ${100 - slider.value}% 0 0)`;
  });
  return [slider, line];
}
