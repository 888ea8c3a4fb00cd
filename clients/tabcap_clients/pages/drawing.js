// Users' text reaches a page only through `element`, as text nodes.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

const $ = (id) => document.getElementById(id);
const percent = (share) => `${100 * share}%`;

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

// A change that shows in the other image only is dashed here.
function drawBoxes(changes, side, size) {
  return changes.map((change, index) => {
    const own = change[`${side}_box`];
    const other = change[side === "before" ? "after_box" : "before_box"];
    const elsewhere = !own && Boolean(other);
    const box = own || other || change.box;
    const number = changes.length > 1 && !elsewhere && element("b", { className: box[1] < 0.06 * size[1] ? "inside" : "" }, index + 1);
    return place(element("div", { className: elsewhere ? "box elsewhere" : "box" }, number), box, size);
  });
}

function listChanges(changes) {
  const numbers = new Map(changes.map(({ caption }) => [caption, []]));
  changes.forEach(({ caption }, index) => numbers.get(caption).push(element("span", { className: "number" }, index + 1)));
  return [...numbers].map(([caption, badges]) => element("li", {}, element("span", {}, ...badges), caption));
}
