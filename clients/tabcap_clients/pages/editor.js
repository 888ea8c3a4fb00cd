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

const send = (path, state, query = {}) => post(path, savedForm(state), { identity: START.identity, classes, ...query });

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
      if (original?.classes !== classes) original = { classes, ...await send("caption", untouched()) };
      result = await send("caption", edit);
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
    const { path, revision, message, command } = await send("save", saving, { revision: stored.revision });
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

function touch(side, touched, first) {
  if (first) {
    stroke = { show: !edit.visible[touched[0]] };
    earlier.push(edit);
  }
  const set = (values, value) => values.map((old, at) => (touched.includes(at) ? value : old));
  if (tool === "hide") return update({ visible: set(edit.visible, stroke.show) }, false);
  const map = mapOf(side);
  const peak = sum(map) < 0.5 ? Infinity : Math.max(...map);
  const weights = set(map.map((value) => (value / peak < FAINT ? 0 : value / peak)), tool === "paint" ? 1 : 0);
  const total = sum(weights) || 1;
  const visible = tool === "paint" ? set(edit.visible, true) : edit.visible;
  update({ [side]: weights.map((weight) => weight / total), visible }, false);
}

for (const side of SIDES) {
  $(side).querySelector(".frame").append(patchSheet(GRID, `the ${side} image`, (touched, first) => touch(side, touched, first)));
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
