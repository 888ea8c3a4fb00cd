// Corners are fractions of the frame. Shapes are never changed in place, so that Undo only has to remember the list.
const REACH = 10; // screen pixels within which a click is on a corner
let shapes = JSON.parse(sessionStorage.getItem(MEMORY) ?? "[]");
let [kind, draft, dragged] = ["zone", [], null];
const earlier = [];

const inPixels = (points) => points.map((point) => point.map((share, axis) => share * SIZE[axis]));
const numbers = (points) => ($("in-pixels").checked ? inPixels(points).flat().map(Math.round) : points.flat().map((share) => Number(share.toFixed(4)))).join(",");
const encloses = ([[x0, y0] = [], ...rest]) => rest.some(([x1, y1]) => rest.some(([x2, y2]) => Math.abs((x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)) > 1e-6));

// Double quotes, where they are enough, suit Windows as well.
function quoted(word) {
  if (/^[\p{L}\p{N}_=,.-]+$/u.test(word)) return word;
  return /["$`\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

// As the commands read them: a box or three corners and more, in pixels, or in fractions if none exceeds 1.
function parseCorners(text) {
  let values = (text.match(/[^\s,;()[\]]+/g) ?? []).map(Number);
  if (values.length === 4) values = [0, 1, 2, 1, 2, 3, 0, 3].map((index) => values[index]);
  if (values.length % 2 || !values.every(Number.isFinite)) return null;
  const [width, height] = Math.max(...values) > 1 ? SIZE : [1, 1];
  const points = Array.from({ length: values.length / 2 }, (_, at) => [values[2 * at] / width, values[2 * at + 1] / height]);
  return encloses(points) ? points : null;
}

function draw() {
  const all = [...shapes, ...(draft.length ? [{ kind, points: draft }] : [])];
  const corners = all.flatMap((shape) => shape.points.map(([x, y]) => element("i", { className: `corner ${shape.kind}`, style: `left:${percent(x)};top:${percent(y)}` })));
  $("drawing").replaceChildren(...drawAreas(all.map((shape) => ({ ...shape, points: inPixels(shape.points) })), SIZE), ...corners);
  $("arguments").textContent = shapes.map(({ kind, name, points }) => (kind === "zone" ? `--zone ${quoted(`${name}=${numbers(points)}`)}` : `--ignore ${numbers(points)}`)).join(" ");
  for (const button of document.querySelectorAll("[data-kind]")) button.ariaPressed = button.dataset.kind === kind;
  $("finish").disabled = !encloses(draft);
  $("undo").disabled = !draft.length && !earlier.length;
  $("copy").disabled = !shapes.length;
  $("copied").textContent = "";
  sessionStorage.setItem(MEMORY, JSON.stringify(shapes));
}

function revise(index, fields) {
  shapes = shapes.with(index, { ...shapes[index], ...fields });
  draw();
}

function list() {
  $("shapes").replaceChildren(...shapes.map((shape, index) => {
    const field = (className, ariaLabel, value, read) => element("input", {
      type: "text", className, ariaLabel, value,
      oninput({ target }) {
        const fields = read(target.value);
        target.ariaInvalid = !fields;
        if (fields) revise(index, fields);
      },
    });
    return element(
      "li", {},
      shape.kind === "zone" ? field("name", "Name of the zone", shape.name, (text) => text.trim() && { name: text.trim() }) : element("b", {}, "Ignored area"),
      element("button", { onclick: () => replace(shapes.toSpliced(index, 1)) }, "Remove"),
      field("corners", "Corners, as x,y,x,y,x,y", numbers(shape.points), (text) => parseCorners(text) && { points: parseCorners(text) }),
    );
  }));
  draw();
}

function replace(next) {
  earlier.push(shapes);
  shapes = next;
  list();
}

function add(points) {
  let number = 1;
  while (shapes.some(({ name }) => name === `zone-${number}`)) number += 1;
  draft = [];
  replace([...shapes, { kind, name: kind === "zone" ? `zone-${number}` : "", points }]);
  const field = $("shapes").lastChild.querySelector("input");
  field.focus({ preventScroll: true });
  field.select();
}

function finish() {
  if (encloses(draft)) add(draft);
}

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = $("frame").getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((share) => Math.min(1, Math.max(0, share)));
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
  else draft = [...draft, point];
  draw();
};
$("frame").onpointermove = (event) => {
  const points = dragged && shapes[dragged.index].points.with(dragged.corner, pointOf(event));
  if (points && encloses(points)) revise(dragged.index, { points });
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
  if (event.target.matches("input")) return;
  if (event.key === "Enter" && !event.target.matches("button, a")) finish();
  if (event.key === "Escape") { draft = []; draw(); }
  if (event.key === "z" && (event.ctrlKey || event.metaKey)) $("undo").click();
};
for (const button of document.querySelectorAll("[data-kind]")) button.onclick = () => { kind = button.dataset.kind; draw(); };
$("finish").onclick = finish;
$("add").onclick = () => add(parseCorners("0.4,0.4,0.6,0.6"));
$("in-pixels").onchange = list;
$("undo").onclick = () => {
  if (draft.length) draft = draft.slice(0, -1);
  else shapes = earlier.pop();
  list();
};
$("copy").onclick = () => navigator.clipboard.writeText($("arguments").textContent)
  .then(() => "Copied.", () => "The browser refused; select the text instead.")
  .then((words) => ($("copied").textContent = words));
list();
