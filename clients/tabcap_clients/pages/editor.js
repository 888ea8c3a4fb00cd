const SIDES = ["before", "after"];
const GRID = START.grid;
const PATCHES = GRID * GRID;
const MEMORY = `edit ${START.identity}`;
const HINTS = {
  paint: "Click or drag over patches to make the model look there.",
  erase: "Click or drag to take patches out of a map.",
  hide: "Hidden patches are out of both maps, the model's or yours. Click one again to show it.",
};

const sum = (values) => values.reduce((total, value) => total + value, 0);
const rows = (values) => Array.from({ length: GRID }, (_, row) => values.slice(row * GRID, (row + 1) * GRID));
const blank = () => Array(PATCHES).fill(0);

// A side's map is null while it is the model's own.
const untouched = () => ({ before: null, after: null, visible: Array(PATCHES).fill(true) });
const isEdited = ({ before, after, visible }) => Boolean(before || after) || visible.includes(false);

function fileForm({ before, after, visible }) {
  return { before: before && rows(before), after: after && rows(after), visible: visible.includes(false) ? rows(visible) : null, made_for: START.pair };
}

function pageForm({ before, after, visible }) {
  return { before: before?.flat() ?? null, after: after?.flat() ?? null, visible: visible?.flat() ?? untouched().visible };
}

let edit = pageForm(START.edit);
let stored = { revision: START.revision, file: START.file, edit: START.file ? edit : untouched() }; // what the file holds
const earlier = [];
const isUnsaved = () => JSON.stringify(edit) !== JSON.stringify(stored.edit);

let tool = "paint";
let showing = false; // whether this stroke of Hide brings patches back
let classes = $("classes")?.value ?? "";
let result = null; // the answer for the edit, or null if there is none
let original = null; // the answer without it
const modelsOwn = {}; // for each side, the latest answer in which its map was the model's

let retry = null;
function showProblem(message, again = null) {
  retry = again;
  $("problem").hidden = !message;
  $("problem").querySelector("p").textContent = message;
  $("retry").hidden = !again;
}

function showNotice(message) {
  $("notice").hidden = !message;
  $("notice").querySelector("p").textContent = message;
}

function showNoAnswer() {
  result = null;
  $("caption").textContent = "No answer for this edit";
  draw();
}

async function send(path, state, query = {}) {
  let slow = false;
  const onSlow = () => {
    slow = true;
    if (path === "caption") showNoAnswer();
    showProblem("The editor is not answering. It may be busy or suspended, and this page carries on when it answers.");
  };
  const answer = await post(path, fileForm(state), { identity: START.identity, classes, ...query }, onSlow);
  if (slow) showProblem("");
  return answer;
}

async function caption(state) {
  const answer = await send("caption", state);
  for (const side of SIDES) if (!state[side]) modelsOwn[side] = answer;
  return answer;
}

// One request at a time, always for the latest edit, so that painting never builds a queue.
let asking = false;
let outdated = false;
async function ask() {
  outdated = true;
  if (asking) return;
  document.body.ariaBusy = asking = true;
  try {
    while (outdated) {
      outdated = false;
      if (original?.classes !== classes) original = { classes, ...await caption(untouched()) };
      result = await caption(edit);
      draw();
    }
    if (retry === ask) showProblem("");
  } catch (problem) {
    showProblem(`There is no caption: ${problem.message}.`, ask);
    showNoAnswer();
  }
  document.body.ariaBusy = asking = false;
}

let saving = false;
async function save() {
  const sent = edit;
  $("saved").hidden = saving = true;
  draw();
  try {
    const { file, revision, message, command } = await send("save", sent, { revision: stored.revision });
    stored = { revision, file, edit: sent };
    remember();
    $("saved-message").textContent = message;
    $("command").textContent = command;
    $("saved").hidden = sent !== edit;
    showNotice("");
    if (retry !== ask) showProblem("");
  } catch (problem) {
    showProblem(`The edit is not saved: ${problem.message}.`, save);
  }
  saving = false;
  draw();
}

// A reload keeps this tab's own work, whatever other tabs have saved since.
const remember = () => sessionStorage.setItem(MEMORY, JSON.stringify({ edit, stored }));

async function recall() {
  const memory = JSON.parse(sessionStorage.getItem(MEMORY));
  if (!memory) return showNotice(START.notice);
  ({ edit, stored } = memory);
  if (!stored.file) return showNotice(START.notice);
  const { intact } = await send("stored", edit, { revision: stored.revision });
  if (intact) return;
  showNotice(`${stored.file} was changed by another tab or program. This tab keeps its own edit, and saving makes a new file. A new tab shows the other.`);
  stored = { revision: stored.revision, edit: untouched() };
}

// As the service reads it: hidden patches get nothing, and the rest share what they had.
function visiblePart(map) {
  const kept = map.map((value, index) => (edit.visible[index] ? value : 0));
  const total = sum(kept) + Math.max(0, 1 - sum(map));
  return kept.map((value) => value && value / total);
}

function drawSide(side) {
  const panel = $(side);
  const map = visiblePart(edit[side] ?? modelsOwn[side]?.attention[side].flat() ?? blank());
  const mass = Math.min(1, sum(map));
  const peak = Math.max(1e-9, ...map);
  drawHeat(panel.querySelector("canvas"), map.map((value) => (value / peak) * mass), GRID);
  panel.querySelectorAll(".patches i").forEach((patch, index) => patch.classList.toggle("masked", !edit.visible[index]));
  panel.querySelector(".reset").disabled = !edit[side];
  panel.querySelector(".state").textContent = `${edit[side] ? "Your" : "The model's"} map: ${Math.round(100 * mass)}% of the attention is on the image`;
  panel.querySelector(".boxes").replaceChildren(...(result ? drawChanges(result.changes, side, result.size) : []));
}

// The maps and the outlines lie on the before image as the model saw it.
function drawAlignment({ alignment, warnings }) {
  const picture = $("before").querySelector("img");
  const address = alignment ? "aligned.jpg" : "before.jpg";
  if (picture.getAttribute("src") !== address) picture.src = address;
  const failed = warnings.some(({ code }) => code === "not_aligned");
  $("alignment").hidden = !alignment && !failed;
  $("alignment").classList.toggle("failed", failed);
  if (failed) $("alignment").textContent = "Not aligned: the two views differ";
  else if (alignment) $("alignment").textContent = `Aligned to the after image; ${Math.round(100 * alignment.overlap)}% is in both`;
}

function drawAnswer() {
  // A page that shrank would scroll, and move the pictures.
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
  document.body.classList.toggle("unanswered", !result);
  $("parts").replaceChildren(...listChanges(result?.changes ?? []));
  $("warnings").textContent = (result?.warnings ?? []).map(({ message }) => message).join("; ");
  $("warnings").hidden = !result?.warnings.length;
  $("original").textContent = "";
  if (!result) return;
  $("caption").textContent = result.caption;
  $("original").textContent = isEdited(edit)
    ? `Without the edit: ${original.caption} (score ${original.score.toFixed(2)})`
    : "The model's own answer. Edit the attention to change it.";
  $("verdict").className = `panel ${result.changed ? "changed" : "unchanged"}`;
  $("changed").textContent = result.changed ? "Changed" : "No change";
  $("score").textContent = result.score.toFixed(2);
  $("meter").style.width = percent(result.score);
  drawAlignment(result);
}

function draw() {
  $("undo").disabled = !earlier.length;
  $("reset").disabled = !isEdited(edit);
  $("save").disabled = saving || !(isEdited(edit) || isUnsaved());
  $("status").textContent = stored.file ? `Saved in ${stored.file}` : "";
  if (isUnsaved()) $("status").textContent = "Not saved";
  $("download").href = `data:application/json,${encodeURIComponent(JSON.stringify(fileForm(edit)))}`;
  SIDES.forEach(drawSide);
  drawAnswer();
}

function amend(changes) {
  edit = { ...edit, ...changes };
  $("saved").hidden = true;
  remember();
  draw();
  ask();
}

// One step for Undo.
function change(changes) {
  earlier.push(edit);
  amend(changes);
}

function touch(side, touched, first) {
  const map = edit[side] ?? modelsOwn[side]?.starting_maps[side];
  if (!map) return; // a stroke before the first answer would replace changes that nobody has seen
  if (first) {
    showing = !edit.visible[touched[0]];
    earlier.push(edit);
  }
  const set = (values, value) => values.map((old, at) => (touched.includes(at) ? value : old));
  if (tool === "hide") return amend({ visible: set(edit.visible, showing) });
  const weights = set(map, tool === "paint" ? Math.max(...map) || 1 : 0);
  const total = sum(weights) || 1;
  amend({ [side]: weights.map((weight) => weight / total), visible: tool === "paint" ? set(edit.visible, true) : edit.visible });
}

function choose(name) {
  tool = name;
  $("hint").textContent = HINTS[tool];
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
}

for (const side of SIDES) {
  $(side).querySelector(".frame").append(patchSheet(GRID, `the ${side} image`, (touched, first) => touch(side, touched, first)));
  $(side).querySelector(".zero").onclick = () => change({ [side]: blank() });
  $(side).querySelector(".reset").onclick = () => change({ [side]: null });
}
for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => choose(button.dataset.tool);
$("undo").onclick = () => amend(earlier.pop());
$("zero").onclick = () => change({ before: blank(), after: blank() });
$("reset").onclick = () => change(untouched());
$("save").onclick = save;
$("retry").onclick = () => {
  if (retry === save && !result) ask();
  retry();
};
for (const button of document.querySelectorAll(".dismiss")) button.onclick = () => (button.parentNode.hidden = true);
$("classes")?.addEventListener("change", ({ target }) => {
  classes = target.value;
  amend({});
});
document.onkeydown = (event) => {
  if (isUndoKey(event) && event.target !== $("classes")) $("undo").click();
};
addEventListener("resize", () => (document.body.style.minHeight = ""));
addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
choose(tool);
recall().catch((problem) => showProblem(`${problem.message}.`)).then(ask);
draw();
