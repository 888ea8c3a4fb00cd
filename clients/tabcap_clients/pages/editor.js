const SIDES = ["before", "after"];
const GRID = START.grid;
const PATCHES = GRID * GRID;
const FAINT = 0.1; // of the peak; fainter patches of the model's map are dropped when painting starts from it
const HINTS = {
  paint: "Click or drag over patches to make the model look there.",
  erase: "Click or drag to take patches out of a map.",
  hide: "Hidden patches are out of both maps, the model's or yours. Click one again to show it.",
};

const sum = (values) => values.reduce((total, value) => total + value, 0);
const rows = (values) => Array.from({ length: GRID }, (_, row) => values.slice(row * GRID, (row + 1) * GRID));
const blank = () => Array(PATCHES).fill(0);
const untouched = () => ({ before: null, after: null, visible: Array(PATCHES).fill(true) });

// A side's map is null while it is the model's own.
let edit = { before: START.edit.before?.flat() ?? null, after: START.edit.after?.flat() ?? null, visible: START.edit.visible?.flat() ?? untouched().visible };
let [tool, result, original, stroke, asking, stale] = ["paint", null, null, null, false, false];
let classes = $("classes")?.value ?? "";
let stored = { revision: START.revision, file: START.file, text: JSON.stringify(savedForm(edit)) }; // what the file holds
let failed = null; // what "Try again" does
const earlier = [];
const isUnsaved = () => JSON.stringify(savedForm(edit)) !== stored.text;

function savedForm({ before, after, visible }) {
  return { before: before && rows(before), after: after && rows(after), visible: visible.includes(false) ? rows(visible) : null };
}

async function post(path, state, query = {}) {
  const address = `${path}?${new URLSearchParams({ identity: START.identity, classes, ...query })}`;
  const [response, answer] = await fetch(address, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(savedForm(state)) })
    .then(async (response) => [response, await response.json()])
    .catch(() => { throw new Error(`the editor has stopped. Run tabcap inspect again with --port ${location.port}, or download the edit`); });
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

function report(message, again = null) {
  failed = again;
  $("problem").hidden = !message;
  $("problem").querySelector("p").textContent = message;
  $("retry").hidden = !again;
}

// One request at a time, always for the latest edit, so that painting never builds a queue.
async function ask() {
  stale = true;
  if (asking) return;
  document.body.ariaBusy = asking = true;
  try {
    while (stale) {
      stale = false;
      if (original?.classes !== classes) original = { classes, ...await post("caption", untouched()) };
      result = await post("caption", edit);
      document.body.classList.remove("unanswered");
      draw();
    }
    if (failed === ask) report("");
  } catch (problem) {
    result = null;
    document.body.classList.add("unanswered");
    $("caption").textContent = "No answer for this edit";
    report(`There is no caption: ${problem.message}.`, ask);
    draw();
  }
  document.body.ariaBusy = asking = false;
}

async function save() {
  const saving = edit;
  $("saved").hidden = $("save").disabled = true;
  try {
    const { path, revision, message, command } = await post("save", saving, { revision: stored.revision });
    stored = { revision, file: path, text: JSON.stringify(savedForm(saving)) };
    $("saved-message").textContent = message;
    $("command").textContent = command;
    $("saved").hidden = saving !== edit;
    if (failed !== ask) report("");
  } catch (problem) {
    report(`The edit is not saved: ${problem.message}.`, save);
  }
  draw();
}

// The model's own map stays at hand while there is no answer, so that a stroke can still start from it.
let lastAttention = null;
const mapOf = (side) => edit[side] ?? lastAttention?.[side].flat() ?? blank();

// As the service reads it: hidden patches get nothing, and the rest share what they had.
function visiblePart(map) {
  const kept = map.map((value, index) => (edit.visible[index] ? value : 0));
  const total = sum(kept) + Math.max(0, 1 - sum(map));
  return kept.map((value) => value && value / total);
}

function draw() {
  const edited = Object.values(savedForm(edit)).some(Boolean);
  lastAttention = result?.attention ?? lastAttention;
  $("undo").disabled = !earlier.length;
  $("reset").disabled = !edited;
  $("save").disabled = !edited && !isUnsaved();
  $("status").textContent = isUnsaved() ? "Not saved" : stored.file ? `Saved in ${stored.file.split(/[\\/]/).at(-1)}` : "";
  $("download").href = `data:application/json,${encodeURIComponent(JSON.stringify(savedForm(edit)))}`;
  for (const side of SIDES) {
    const [panel, map] = [$(side), visiblePart(mapOf(side))];
    const [mass, peak] = [Math.min(1, sum(map)), Math.max(1e-9, ...map)];
    drawHeat(panel.querySelector("canvas"), map.map((value) => (value / peak) * mass), GRID);
    panel.querySelectorAll(".patches i").forEach((patch, index) => patch.classList.toggle("masked", !edit.visible[index]));
    panel.querySelector(".reset").disabled = !edit[side];
    panel.querySelector(".state").textContent = `${edit[side] ? "Your" : "The model's"} map: ${Math.round(100 * mass)}% of the attention is on the image`;
    panel.querySelector(".boxes").replaceChildren(...(result ? drawChanges(result.changes, side, result.size) : []));
  }
  // A page that shrank would scroll, and move the pictures.
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
  $("parts").replaceChildren(...listChanges(result?.changes ?? []));
  $("warnings").textContent = (result?.warnings ?? []).map(({ message }) => message).join("; ");
  $("warnings").hidden = !result?.warnings.length;
  $("original").textContent = "";
  if (!result) return;
  $("caption").textContent = result.caption;
  $("original").textContent = edited ? `Without the edit: ${original.caption} (score ${original.score.toFixed(2)})` : "The model's own answer. Edit the attention to change it.";
  $("verdict").className = `panel ${result.changed ? "changed" : "unchanged"}`;
  $("changed").textContent = result.changed ? "Changed" : "No change";
  $("score").textContent = result.score.toFixed(2);
  $("meter").style.width = percent(result.score);
}

function update(changes, remember = true) {
  if (remember) earlier.push(edit);
  edit = { ...edit, ...changes };
  $("saved").hidden = true;
  draw();
  ask();
}

function begin(side, index) {
  stroke = { side, show: !edit.visible[index], last: null };
  earlier.push(edit);
  touch(index);
}

// A quick hand skips patches between two pointer events.
function line(from, to) {
  const [down, across] = [Math.floor(to / GRID) - Math.floor(from / GRID), (to % GRID) - (from % GRID)];
  const steps = Math.max(1, Math.abs(down), Math.abs(across));
  return Array.from({ length: steps + 1 }, (_, at) => from + GRID * Math.round((down * at) / steps) + Math.round((across * at) / steps));
}

function touch(index) {
  if (index === stroke.last) return;
  const touched = line(stroke.last ?? index, index);
  const set = (values, value) => values.map((old, at) => (touched.includes(at) ? value : old));
  stroke.last = index;
  if (tool === "hide") return update({ visible: set(edit.visible, stroke.show) }, false);
  const map = mapOf(stroke.side);
  // A map that rests on "nothing" is noise: painting on it starts from a clean sheet.
  const peak = sum(map) < 0.5 ? Infinity : Math.max(...map);
  const weights = set(map.map((value) => (value / peak < FAINT ? 0 : value / peak)), tool === "paint" ? 1 : 0);
  const total = sum(weights) || 1;
  const visible = tool === "paint" ? set(edit.visible, true) : edit.visible;
  update({ [stroke.side]: weights.map((weight) => weight / total), visible }, false);
}

function patchAt(patches, { clientX, clientY }) {
  const { left, top, width, height } = patches.getBoundingClientRect();
  const [column, row] = [(clientX - left) / width, (clientY - top) / height].map((share) => Math.min(GRID - 1, Math.max(0, Math.floor(share * GRID))));
  return row * GRID + column;
}

for (const side of SIDES) {
  const patches = $(side).querySelector(".patches");
  patches.append(...blank().map((_, index) => element("i", { className: index ? "" : "current" })));
  patches.onpointerdown = (event) => {
    if (event.button) return;
    patches.setPointerCapture(event.pointerId);
    begin(side, patchAt(patches, event));
  };
  patches.onpointermove = (event) => stroke && touch(patchAt(patches, event));
  patches.onlostpointercapture = () => { stroke = null; };
  let current = 0;
  patches.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -GRID, ArrowDown: GRID, " ": 0 }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    patches.children[current].classList.remove("current");
    current = (current + step + PATCHES) % PATCHES;
    patches.children[current].classList.add("current");
    if (!step) begin(side, current);
    stroke = null;
  };
  $(side).querySelector(".zero").onclick = () => update({ [side]: blank() });
  $(side).querySelector(".reset").onclick = () => update({ [side]: null });
}

function choose(name) {
  tool = name;
  $("hint").textContent = HINTS[tool];
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
}

for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => choose(button.dataset.tool);
$("undo").onclick = () => update(earlier.pop(), false);
$("zero").onclick = () => update({ before: blank(), after: blank() });
$("reset").onclick = () => update(untouched());
$("save").onclick = save;
$("retry").onclick = () => {
  if (failed === save && !result) ask();
  failed();
};
$("dismiss").onclick = () => ($("saved").hidden = true);
$("classes")?.addEventListener("change", ({ target }) => {
  classes = target.value;
  update({}, false);
});
document.onkeydown = (event) => {
  if (event.key === "z" && (event.ctrlKey || event.metaKey) && event.target !== $("classes")) $("undo").click();
};
addEventListener("resize", () => (document.body.style.minHeight = ""));
addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
report(START.problem ?? "");
choose(tool);
draw();
ask();
