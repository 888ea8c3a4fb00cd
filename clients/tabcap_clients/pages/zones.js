// Corners are fractions of the frame. Shapes are never changed in place, so that Undo only has to remember the list.
// Names are kept apart from it, by each shape's id, so that Undo leaves them as they are.
const SIZE = START.size;
const MEMORY = `zones ${START.identity}`;
const REACH = 10; // screen pixels within which a click is on a corner
const LEAST_SIDE = 4; // pixels of the frame
const memory = JSON.parse(sessionStorage.getItem(MEMORY)) ?? { shapes: [], names: [] };
const names = memory.names;
let shapes = memory.shapes;
let kind = "zone";
let draft = []; // the corners of an unfinished shape
let dragged = null;
const earlier = [];

const inPixels = (points) => points.map((point) => point.map((share, axis) => share * SIZE[axis]));

function numbers(points) {
  if ($("in-pixels").checked) return inPixels(points).flat().map(Math.round).join(",");
  return points.flat().map((share) => Number(share.toFixed(4))).join(",");
}

// Whether any corner lies off the line from the first to the farthest.
function encloses(points) {
  if (points.length < 3) return false;
  const offsets = points.map(([x, y]) => [x - points[0][0], y - points[0][1]]);
  const [farX, farY] = offsets.reduce((far, offset) => (Math.hypot(...offset) > Math.hypot(...far) ? offset : far));
  return offsets.some(([x, y]) => Math.abs(x * farY - y * farX) > 1e-6);
}

// Double quotes, where they are enough, suit Windows as well.
function quoted(word) {
  if (/^[\p{L}\p{N}_=,.-]+$/u.test(word)) return word;
  return /["$`\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

const argumentOf = ({ id, kind, points }) => (kind === "zone" ? `--zone ${quoted(`${names[id]}=${numbers(points)}`)}` : `--ignore ${numbers(points)}`);

// As the commands read them: a box or three corners and more, in pixels, or in fractions if none exceeds 1.
// Gives the `points`, or else the `fault`.
function parseCorners(text) {
  let values = (text.match(/[^\s,;()[\]]+/g) ?? []).map(Number);
  if (values.length === 4) values = [0, 1, 2, 1, 2, 3, 0, 3].map((index) => values[index]);
  if (values.length < 6 || values.length % 2 || !values.every(Number.isFinite)) return { fault: "Give a box x0,y0,x1,y1, or three or more corners x,y,x,y,x,y." };
  const arePixels = values.some((value) => value > 1);
  const [width, height] = arePixels ? SIZE : [1, 1];
  const points = Array.from({ length: values.length / 2 }, (_, at) => [values[2 * at] / width, values[2 * at + 1] / height]);
  // One fraction beyond 1 makes pixels of them all.
  const wereFractions = arePixels && (values.every((value) => value < LEAST_SIDE) || values.filter((value) => value > 0 && value < 1).length > 1);
  if (wereFractions || points.flat().some((share) => share < 0 || share > 1)) {
    return { fault: `A corner is beyond the frame. Give fractions from 0 to 1, or pixels up to ${SIZE[0]},${SIZE[1]}.` };
  }
  return encloses(points) ? { points } : { fault: "These corners enclose nothing." };
}

function draw() {
  const all = [...shapes, ...(draft.length ? [{ kind, points: draft }] : [])];
  const areas = all.map(({ id, kind, points }) => ({ kind, name: names[id], points: inPixels(points) }));
  const corners = all.flatMap(({ kind, points }) => points.map(([x, y]) => element("i", { className: `corner ${kind}`, style: `left:${percent(x)};top:${percent(y)}` })));
  $("drawing").replaceChildren(...drawAreas(areas, SIZE), ...corners);
  $("arguments").textContent = shapes.map(argumentOf).join(" ");
  for (const button of document.querySelectorAll("[data-kind]")) button.ariaPressed = button.dataset.kind === kind;
  $("finish").disabled = !encloses(draft);
  $("undo").disabled = !draft.length && !earlier.length;
  $("copy").disabled = !all.length;
  $("copied").textContent = "";
  sessionStorage.setItem(MEMORY, JSON.stringify({ shapes, names }));
}

function moveCorners(index, points) {
  shapes = shapes.with(index, { ...shapes[index], points });
  draw();
}

// `take` uses the text, or returns what is wrong with it.
function field(className, ariaLabel, value, take) {
  const fault = element("p", { className: "fault", role: "status" });
  const oninput = ({ target }) => {
    fault.textContent = take(target.value) ?? "";
    target.ariaInvalid = Boolean(fault.textContent);
  };
  return [element("input", { type: "text", className, ariaLabel, value, oninput }), fault];
}

function listed(shape, index) {
  const [name, nameFault] = field("name", "Name of the zone", names[shape.id], (text) => {
    if (!text.trim()) return "A zone needs a name.";
    names[shape.id] = text.trim();
    draw();
  });
  let typed = null; // the list as this field last left it: typing on is one step for Undo
  const corners = field("corners", "Corners, as x,y,x,y,x,y", numbers(shape.points), (text) => {
    const { points, fault } = parseCorners(text);
    if (fault) return fault;
    if (typed !== shapes) earlier.push(shapes);
    moveCorners(index, points);
    typed = shapes;
  });
  const remove = element("button", { onclick: () => replace(shapes.toSpliced(index, 1)) }, "Remove");
  return element("li", {}, shape.kind === "zone" ? name : element("b", {}, "Ignored area"), remove, nameFault, ...corners);
}

function list() {
  $("shapes").replaceChildren(...shapes.map(listed));
  draw();
}

function replace(next) {
  earlier.push(shapes);
  shapes = next;
  list();
}

function add(points) {
  let number = 1;
  while (shapes.some(({ id }) => names[id] === `zone-${number}`)) number += 1;
  names.push(kind === "zone" ? `zone-${number}` : "");
  replace([...shapes, { id: names.length - 1, kind, points }]);
  const first = $("shapes").lastChild.querySelector("input");
  first.focus({ preventScroll: true });
  first.select();
}

function finish() {
  if (encloses(draft)) add(draft.splice(0));
}

async function copy() {
  if (draft.length) return "Not copied: a shape is unfinished. Finish it, or press Escape to drop it.";
  if (document.querySelector("[aria-invalid=true]")) return "Not copied: mend the marked field first.";
  return navigator.clipboard.writeText($("arguments").textContent).then(() => "Copied.", () => "The browser refused; select the text instead.");
}

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = $("frame").getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((share) => clamp(share, 0, 1));
}

const isNear = ([x0, y0], [x1, y1]) => Math.hypot((x1 - x0) * $("frame").clientWidth, (y1 - y0) * $("frame").clientHeight) < REACH;

$("frame").onpointerdown = (event) => {
  if (event.button) return;
  event.preventDefault(); // or the click would take the focus from the new zone's name
  document.activeElement.blur();
  const point = pointOf(event);
  const near = (corner) => isNear(corner, point);
  const index = draft.length ? -1 : shapes.findLastIndex(({ points }) => points.some(near));
  if (index >= 0) {
    dragged = { index, corner: shapes[index].points.findIndex(near), from: shapes };
    $("frame").setPointerCapture(event.pointerId);
  } else if (draft.length && (near(draft[0]) || near(draft.at(-1)))) finish();
  else draft.push(point);
  draw();
};
$("frame").onpointermove = (event) => {
  const points = dragged && shapes[dragged.index].points.with(dragged.corner, pointOf(event));
  if (points && encloses(points)) moveCorners(dragged.index, points);
};
$("frame").onlostpointercapture = () => {
  if (!dragged) return;
  // A click on a corner that is not dragged starts a neighbouring shape there.
  if (dragged.from === shapes) draft = [shapes[dragged.index].points[dragged.corner]];
  else earlier.push(dragged.from);
  dragged = null;
  list();
};
document.onkeydown = (event) => {
  if (event.target.matches("input[type=text]")) return;
  if (event.key === "Enter" && !event.target.matches("button, a")) finish();
  if (event.key === "Escape") {
    draft = [];
    draw();
  }
  if (isUndoKey(event)) $("undo").click();
};
for (const button of document.querySelectorAll("[data-kind]")) {
  button.onclick = () => {
    kind = button.dataset.kind;
    draw();
  };
}
$("finish").onclick = finish;
$("add").onclick = () => add(parseCorners("0.4,0.4,0.6,0.6").points);
$("in-pixels").onchange = list;
$("undo").onclick = () => {
  if (draft.length) draft.pop();
  else shapes = earlier.pop();
  list();
};
$("copy").onclick = async () => ($("copied").textContent = await copy());
list();
