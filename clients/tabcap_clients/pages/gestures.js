// Dragging, pinching and the wheel, for the viewer and the map. Distances and points are in pixels of the window.
// `onClick` gets the clicks that were not drags, and `takesWheel(event)` says whether the wheel zooms or scrolls the page.
function followGestures(node, { pan, zoom, onClick = () => {}, takesWheel = () => true }) {
  const SLIP = 4; // pixels that a pressed pointer may move and still click
  const pointers = new Map();
  let dragging = false;

  const middle = (points) => [0, 1].map((axis) => points.reduce((total, point) => total + point[axis], 0) / points.length);
  const distance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);
  const spread = ([first, second]) => (second && distance(first, second)) || 1;

  node.onpointerdown = ({ pointerId, clientX, clientY, button }) => {
    if (button) return;
    node.setPointerCapture(pointerId);
    pointers.set(pointerId, [clientX, clientY]);
    dragging = pointers.size > 1;
  };
  node.onpointermove = ({ pointerId, clientX, clientY }) => {
    if (!pointers.has(pointerId)) return;
    dragging ||= distance(pointers.get(pointerId), [clientX, clientY]) > SLIP;
    if (!dragging) return;
    const earlier = [...pointers.values()];
    const now = [...pointers.set(pointerId, [clientX, clientY]).values()];
    pan(...middle(now).map((at, axis) => at - middle(earlier)[axis]));
    zoom(spread(now) / spread(earlier), middle(now));
  };
  node.onlostpointercapture = ({ pointerId }) => pointers.delete(pointerId);
  node.onclick = (event) => dragging || onClick(event);
  node.addEventListener("wheel", (event) => {
    if (!takesWheel(event)) return;
    event.preventDefault();
    const perDoubling = event.ctrlKey ? 60 : 250; // a touchpad's pinch has ctrlKey
    zoom(2 ** -clamp(event.deltaY / perDoubling, -1, 1), [event.clientX, event.clientY]);
  }, { passive: false });
}
