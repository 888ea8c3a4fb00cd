{% include "overviews/totals.js" %}
{% include "overviews/navigation.js" %}

const MOST_NUMBERS = 25; // of the strongest changes in sight
const NEAR = [2, 4, 7]; // pixels around a click that misses, within which an outline is looked for

function scaleBar(metresAcross) {
  const most = metresAcross / 4;
  const unit = 10 ** Math.floor(Math.log10(most));
  const metres = unit * [5, 2, 1].find((factor) => factor * unit <= most);
  return element("div", { className: "scale", style: `width:${percent(metres / metresAcross)}` }, metres < 1000 ? `${metres} m` : `${metres / 1000} km`);
}

// A change is its own outline, and a failed tile its box.
function shapeOf(entry) {
  const { box: [x0, y0, x1, y1], path, colour } = entry.place;
  if (!path) return svg("path", { d: `M${x0} ${y0}H${x1}V${y1}H${x0}Z` });
  return svg("path", { d: path, class: hasGone(entry) ? "shape gone" : "shape", color: colour });
}

function cloudOf({ id, path, guessed }) {
  if (!guessed) return svg("path", { d: path, class: "cloud" });
  return svg("path", { d: path, class: "cloud guessed" }, svg("title", {}, `${id ?? "This"} was taken for cloud. If it is a change, say so in tabcap review.`));
}

// Of the outlines under the pointer, or else near it, the first that passes the filters; or failing that, a faded one.
function shapeAt({ clientX, clientY }) {
  const ring = (radius) => Array.from({ length: 12 }, (_, at) => [Math.cos, Math.sin].map((along) => radius * along((at * Math.PI) / 6)));
  for (const offsets of [[[0, 0]], ...NEAR.map(ring)]) {
    const found = offsets.flatMap(([x, y]) => document.elementsFromPoint(clientX + x, clientY + y)).filter((node) => node.matches("path.mark"));
    if (found.length) return found.find((node) => !node.matches(".filtered")) ?? found[0];
  }
  return null;
}

// Each stands on its outline's highest point, and is left out where it would cover a stronger change's.
function numbersFor(changes, toFrame, frame, reveal) {
  const taken = [];
  const numbers = [];
  const [width, height] = [frame.clientWidth, frame.clientHeight];
  for (const entry of changes) {
    const [x, y] = toFrame(entry.place.top);
    if (x < 0 || x > 1 || y < 0 || y > 1) continue;
    const text = entry.id.replace(/^change-/, "");
    const half = 4 + 3.5 * text.length;
    const spot = { x: clamp(x * width, half, width - half), y: Math.max(14, y * height), half };
    if (taken.some((other) => Math.abs(other.x - spot.x) < other.half + half && Math.abs(other.y - spot.y) < 14)) continue;
    taken.push(spot);
    const style = `left:${percent(spot.x / width)};top:${percent(spot.y / height)}`;
    numbers.push(element("b", { style, title: entry.title, onclick: () => reveal(entry) }, text));
    if (numbers.length === MOST_NUMBERS) break;
  }
  return numbers;
}

// The slider's first stop is the whole period, and each of the others an interval. It is the filter by interval.
function dateSlider({ dates, intervals }, state, onChoice) {
  const slider = element("input", { id: "dates", type: "range", max: dates.length - 1, ariaLabel: "Dates" });
  const period = element("output");
  slider.oninput = () => state.go({ interval: intervals[slider.valueAsNumber - 1] ?? "", show: "" });
  state.watch(["interval"], () => {
    const interval = intervals.indexOf(state.get("interval"));
    const whole = interval < 0;
    const [before, after] = whole ? [dates[0], dates.at(-1)] : dates.slice(interval);
    slider.value = interval + 1;
    slider.ariaValueText = period.textContent = `${whole ? "All dates: " : ""}${before.label} to ${after.label}`;
    onChoice({ before, after }, (other) => whole || other === interval);
  });
  return element("div", { className: "dates", hidden: dates.length < 3 }, slider, period);
}

function keysFor(data, entries) {
  return element(
    "div", { className: "keys" },
    data.clouds.some(({ guessed }) => !guessed) && legend("cloud", "Cloud or shadow, by the product's mask"),
    data.clouds.some(({ guessed }) => guessed) && legend("cloud guessed", "Taken for cloud or shadow: check it"),
    data.gaps && legend("no_data", "No data (striped)"),
    entries.some(({ kind }) => kind === "error") && legend("error", "Failed"),
  );
}

function drawOverview(data, { entries, state, picture, mark, reveal, onFilter }) {
  const { size } = data;
  const changes = entries.filter(({ kind }) => kind === "change").sort((a, b) => b.score - a.score);
  const images = Object.fromEntries(["after", "before"].map((side) => [side, element("img", { className: side, alt: side, draggable: false })]));
  const names = Object.fromEntries(["after", "before"].map((side) => [side, element("figcaption", { className: side })]));
  const earlier = element("div", { className: "earlier-date" }, images.before);
  const drawing = svg("svg", { role: "group", "aria-label": "The changes" });
  const labels = element("div", { className: "labels", ariaHidden: true });
  const frame = element("figure", { className: "frame map", style: `aspect-ratio:${size[0]}/${size[1]}` });
  const entryOf = new Map(); // by its shape
  const onClick = (event) => {
    const entry = entryOf.get(shapeAt(event));
    if (entry) reveal(entry);
  };
  const [swipe, line] = swipeFor(frame, earlier, state, onClick);
  frame.append(images.after, earlier, drawing, line, labels, names.after, names.before);

  const dated = data.clouds.map((cloud) => [cloud.interval, cloudOf(cloud)]);
  if (data.area) drawing.append(svg("path", { d: `M0 0H${size[0]}V${size[1]}H0Z${data.area}`, class: "outside" }));
  for (const { path } of data.districts) drawing.append(svg("path", { d: path, class: "district" }));
  // Small ones go last, so that a large one never covers them.
  const extent = ({ place: { box: [x0, y0, x1, y1] } }) => (x1 - x0) * (y1 - y0);
  for (const entry of entries.filter(({ kind }) => kind !== "no_data").sort((a, b) => extent(b) - extent(a))) {
    const shape = mark(entry, shapeOf(entry));
    shape.onclick = null; // a click is the whole drawing's, which also finds an outline too small to hit
    entryOf.set(shape, entry);
    dated.push([entry.place.interval, shape]);
  }
  for (const [, node] of dated) drawing.append(node);

  const slider = dateSlider(data, state, (chosen, isShown) => {
    for (const [side, date] of Object.entries(chosen)) {
      images[side].hidden = !date.picture;
      if (date.picture) images[side].src = picture(date.picture);
      names[side].textContent = date.label;
    }
    for (const [interval, node] of dated) node.classList.toggle("other-dates", !isShown(interval));
  });

  let numbered = [];
  function drawLabels() {
    const { left, top, zoom } = viewOf(state);
    const toFrame = ([x, y]) => [(x / size[0] - left) * zoom, (y / size[1] - top) * zoom];
    const districts = data.districts.filter(({ share }) => share * zoom ** 2 > 0.015).map(({ name, middle }) => {
      const [x, y] = toFrame(middle);
      return element("span", { style: `left:${percent(x)};top:${percent(y)}` }, name);
    });
    labels.replaceChildren(...districts, ...numbersFor(numbered, toFrame, frame, reveal), data.resolution ? scaleBar((size[0] * data.resolution) / zoom) : "");
  }

  state.watch(["map"], () => {
    const { left, top, zoom } = viewOf(state);
    drawing.setAttribute("viewBox", [left * size[0], top * size[1], size[0] / zoom, size[1] / zoom].join(" "));
    for (const image of Object.values(images)) place(image, [-left, -top, 1 - left, 1 - top], [1 / zoom, 1 / zoom]);
    frame.classList.toggle("zoomed", zoom > 1);
    drawLabels();
  });
  new ResizeObserver(drawLabels).observe(frame);

  // An outline that the keyboard or a card leads to is brought into sight.
  $("overview").addEventListener("focusin", ({ target }) => {
    if (!entryOf.has(target) || !target.matches(":focus-visible, .pointed")) return;
    const [x0, y0, x1, y1] = entryOf.get(target).place.box;
    const { zoom } = viewOf(state);
    setView(state, { left: (x0 + x1) / 2 / size[0] - 0.5 / zoom, top: (y0 + y1) / 2 / size[1] - 0.5 / zoom, zoom });
  });
  const zoomButtons = navigate(drawing, state, onClick);

  const totals = element("div", { className: "totals" });
  onFilter((passes) => {
    totals.replaceChildren(...drawTotals([...changes, ...data.unlisted], passes, !data.resolution));
    numbered = changes.filter(passes);
    drawLabels();
  });

  return [element(
    "div", { className: "atlas" },
    element("div", {}, slider, totals, keysFor(data, entries)),
    element("div", { className: "sheet", style: `width:min(100%,${(720 * size[0]) / size[1]}px)` }, frame, swipe, zoomButtons),
  )];
}
