{% include "gestures.js" %}

// An entry's pictures on the whole screen. Both are zoomed and moved together.
// `image(name, alt)` gives the element of a picture.
function makeViewer(image) {
  const MOST_ZOOM = 32;
  const panes = $("panes");
  let entry, size, zoom, centre;
  let sides = "both";

  const fit = (width, height) => Math.min(width / size[0], height / size[1]);
  const shownPanes = () => [...panes.children].filter((pane) => !pane.hidden);
  const drawnSize = ({ clientWidth, clientHeight }) => size.map((length) => length * zoom * fit(clientWidth, clientHeight));

  function lay() {
    if (!$("viewer").open) return;
    [...panes.children].forEach((pane, index) => (pane.hidden = sides === ["after", "before"][index]));
    for (const button of document.querySelectorAll("[data-sides]")) button.ariaPressed = button.dataset.sides === sides;
    panes.classList.toggle("stacked", fit(panes.clientWidth, panes.clientHeight / 2) > fit(panes.clientWidth / 2, panes.clientHeight));
    for (const pane of shownPanes()) {
      const [room, drawn] = [[pane.clientWidth, pane.clientHeight], drawnSize(pane)];
      const halves = drawn.map((length, axis) => Math.min(0.5, room[axis] / length / 2));
      centre = centre.map((share, axis) => clamp(share, halves[axis], 1 - halves[axis]));
      const [left, top] = centre.map((share, axis) => room[axis] / 2 - share * drawn[axis]);
      pane.firstChild.style.cssText = `left:${left}px;top:${top}px;width:${drawn[0]}px;height:${drawn[1]}px`;
    }
    $("zoom-level").textContent = zoom > 1 ? `${zoom.toFixed(1)}×` : "Fit";
  }

  function pan(...pixels) {
    const drawn = drawnSize(shownPanes()[0]);
    centre = centre.map((share, axis) => share - pixels[axis] / drawn[axis]);
  }

  // What is under the pointer stays under it.
  function zoomBy(factor, point) {
    const under = point && shownPanes().map((pane) => pane.getBoundingClientRect()).findLast(({ left, top }) => point[0] >= left && point[1] >= top);
    const [x, y] = under ? [point[0] - under.left - under.width / 2, point[1] - under.top - under.height / 2] : [0, 0];
    pan(-x, -y);
    zoom = clamp(zoom * factor, 1, MOST_ZOOM);
    pan(x, y);
    lay();
  }

  function show(step) {
    const comparison = entry.comparisons[step];
    size = comparison.size;
    $("viewer-title").textContent = `${entry.id}: ${comparison.caption || entry.title}`;
    panes.replaceChildren(...frames(comparison, image));
    lay();
  }

  followGestures(panes, { pan, zoom: zoomBy });
  panes.ondblclick = ({ clientX, clientY }) => zoomBy(zoom > 1 ? 0 : 4, [clientX, clientY]);
  $("viewer").onkeydown = (event) => {
    const move = event.target === panes && { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] }[event.key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 }[event.key];
    const flip = event.target === panes && event.key === " ";
    if (event.ctrlKey || event.metaKey || !(move || flip || factor !== undefined)) return;
    event.preventDefault();
    if (move) pan(...move);
    if (flip) sides = sides === "after" ? "before" : "after";
    zoomBy(factor ?? 1);
  };
  for (const [id, factor] of [["zoom-in", 1.5], ["zoom-out", 1 / 1.5], ["zoom-level", 0]]) $(id).onclick = () => zoomBy(factor);
  for (const button of document.querySelectorAll("[data-sides]")) button.onclick = () => { sides = button.dataset.sides; lay(); };
  $("viewer-step").oninput = ({ target }) => show(target.valueAsNumber);
  for (const layer of ["heat", "boxes"]) {
    $(`viewer-${layer}`).onchange = ({ target }) => document.body.classList.toggle(`no-${layer}`, !target.checked);
  }
  $("close").onclick = () => $("viewer").close();
  new ResizeObserver(lay).observe(panes);

  return {
    open(chosen, step) {
      [entry, zoom, centre] = [chosen, 1, [0.5, 0.5]];
      Object.assign($("viewer-step"), { max: entry.comparisons.length - 1, value: step, hidden: entry.comparisons.length < 2 });
      $("viewer").showModal();
      show(step);
      panes.focus();
    },
  };
}
