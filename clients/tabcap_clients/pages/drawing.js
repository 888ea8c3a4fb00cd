// Users' text reaches a page only through `element`, as text nodes.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

const $ = (id) => document.getElementById(id);
const percent = (share) => `${100 * share}%`;
const grouped = (number) => number.toLocaleString("en");
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const isUndoKey = ({ key, ctrlKey, metaKey }) => key === "z" && (ctrlKey || metaKey);

const HEAT_COLOURS = [[120, 28, 160], [235, 60, 80], [255, 150, 30], [255, 235, 110]];

// One canvas pixel for each value from 0 to 1; the style sheet stretches it over the picture.
function drawHeat(canvas, values, columns) {
  canvas.width = columns;
  canvas.height = values.length / columns;
  const image = new ImageData(canvas.width, canvas.height);
  values.forEach((value, index) => {
    const at = Math.min(value, 0.999) * (HEAT_COLOURS.length - 1);
    const [low, high] = HEAT_COLOURS.slice(Math.floor(at));
    image.data.set([...low.map((level, channel) => level + (high[channel] - level) * (at % 1)), 150 * value ** 0.7], 4 * index);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function place(node, [x0, y0, x1, y1], [width, height]) {
  Object.assign(node.style, {
    left: percent(x0 / width), top: percent(y0 / height), width: percent((x1 - x0) / width), height: percent((y1 - y0) / height),
  });
  return node;
}

function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// A sheet over a picture, on which coordinates are that picture's pixels.
const sheet = (className, [width, height], ...shapes) => svg("svg", { class: className, viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" }, ...shapes);
const pathOf = (rings) => rings.map((ring) => `M${ring.join(" ")}Z`).join("");

// A dark line under a bright one shows on any ground.
function stroked(className, rings) {
  const d = pathOf(rings);
  return svg("g", { class: className }, svg("path", { d, class: "under" }), svg("path", { d }));
}

function bounds(points) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

const MOST_NAMED = 6; // with more changes than this, their names would cover the picture

// `object` is the finest name, and belongs to the image that the change is named after. The other has its own, or none.
function nounOf(change, side) {
  const leads = side === (change.event === "disappeared" ? "before" : "after");
  return leads || !(change.before_object || change.after_object) ? change.object : change[`${side}_object`];
}

// At an outline's highest point, since the corner of its box may lie on a neighbour.
function placeTag(tag, [x0, y0, x1, y1], outline, [width, height]) {
  const [top] = (outline?.flat(2) ?? []).filter(([x, y]) => x >= x0 && x <= x1 && y >= y0 && y <= y1).sort((a, b) => a[1] - b[1] || a[0] - b[0]);
  const x = top?.[0] ?? x0;
  const leftward = x > 0.6 * width;
  tag.className = `${y0 < 0.08 * height ? "inside" : ""} ${leftward ? "leftward" : ""}`;
  if (top) tag.style[leftward ? "right" : "left"] = percent((leftward ? x1 - x : x - x0) / (x1 - x0));
}

// Each change's outline, or else its box. One that shows in the other image only is dashed here.
function drawChanges(changes, side, size) {
  const outlines = sheet("outlines", size);
  const boxes = changes.map((change, index) => {
    const [own, other] = [change[`${side}_box`], change[side === "before" ? "after_box" : "before_box"]];
    const named = nounOf(change, side);
    const elsewhere = !own && !change[`${side}_object`] && Boolean(other || (change.object && !named));
    const box = own || other || change.box;
    if (change.outline) outlines.append(stroked(elsewhere ? "outline elsewhere" : "outline", change.outline.flat()));
    const noun = changes.length <= MOST_NAMED && named;
    const words = changes.length > 1 ? [index + 1, noun && element("span", {}, ` ${noun}`)].filter(Boolean) : [noun];
    const tag = words[0] && !elsewhere && element("b", {}, ...words);
    if (tag) placeTag(tag, box, change.outline, size);
    return place(element("div", { className: `box${elsewhere ? " elsewhere" : ""}${change.outline ? " outlined" : ""}` }, tag || null), box, size);
  });
  return [outlines, ...boxes];
}

// The polygons that the user drew.
function drawAreas(areas, size) {
  const named = areas.filter(({ kind, name }) => name || areas.filter((other) => other.kind === kind).length <= MOST_NAMED);
  return [
    sheet("areas", size, ...areas.map(({ kind, points }) => stroked(`area ${kind}`, [points]))),
    ...named.map(({ kind, name, points }) => place(element("div", { className: `area-name ${kind}` }, element("b", {}, name || kind)), bounds(points), size)),
  ];
}

// A comparison's two pictures, with all that is drawn on them. `image(name, alt)` gives the element of a picture.
function frames({ pictures, size, changes, heat, areas, labels }, image) {
  return ["before", "after"].map((side, index) => {
    const values = heat[index] && Array.from(atob(heat[index].cells), (cell) => cell.charCodeAt(0) / 255);
    return element("figure", { className: "side" }, element(
      "div", { className: "frame", style: `aspect-ratio:${size[0]}/${size[1]};--ratio:${size[0] / size[1]}` },
      image(pictures[index], `${side} image`),
      values && drawHeat(element("canvas", { className: "heat" }), values, heat[index].columns),
      ...(areas.length ? drawAreas(areas, size) : []),
      ...drawChanges(changes, side, size),
    ), element("figcaption", {}, labels[index]));
  });
}

const chip = (text) => element("span", { className: "chip" }, text);

function listChanges(changes) {
  const alike = new Map(changes.map(({ caption }) => [caption, []]));
  changes.forEach(({ caption }, index) => alike.get(caption).push(index));
  return [...alike].map(([caption, indices]) => {
    const { category, object } = changes[indices[0]];
    const numbers = indices.map((index) => element("span", { className: "number" }, index + 1));
    return element("li", {}, element("span", {}, ...numbers), element("div", {}, caption, " ", category && category !== object && chip(category)));
  });
}
