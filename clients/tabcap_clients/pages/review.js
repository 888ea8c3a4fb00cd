const POLL_SECONDS = 2;
const AHEAD = 2; // findings that are loaded before they are shown
const ROWS_AROUND = 60; // of a long list, only the rows near the current one are in the page
const CLOSE_UP = 0.3; // the share of the picture's side that a small thing is enlarged to
const FEWEST_PIXELS = 64; // across a close-up
const EMPTY = {
  queue: "Nothing is left to review.",
  kept: "Nothing has been accepted, relabelled or added yet.",
  aside: "Nothing is set aside.",
  places: "This job has kept no pictures in which to add something.",
};

let lists = { queue: [], kept: [], aside: [], places: [] };
let [list, current, shown, revision, painter, isWhole] = ["queue", null, null, "", null, false];
const loaded = new Map();
const undoable = []; // this tab's own verdicts, each with what takes it back

const isAdding = () => list === "places";
const indexOf = (id) => lists[list].findIndex((row) => row.id === id);
const addressOf = (id, side) => `${isAdding() ? "place.jpg" : "picture"}?${new URLSearchParams({ id, side })}`;
const viewer = makeViewer((side, alt) => element("img", { src: addressOf(shown.id, side), alt }));
const say = (words) => ($("status").textContent = words);

function load(id) {
  const key = `${list} ${id}`;
  if (!loaded.has(key)) {
    const request = ask(isAdding() ? "place" : "finding", {}, { id });
    request.catch(() => loaded.delete(key));
    loaded.set(key, request);
  }
  for (const side of ["before", "after"]) pictureAt(addressOf(id, side), `${side} image`);
  return loaded.get(key);
}

// The server's lists. If the current finding has left its list, the first that followed it and is still there is next.
function take(state, moveOn = false) {
  $("files").textContent = state.problem ?? (state.writing ? "Verdicts stored; writing the files…" : "The files show every verdict");
  if (!state.lists) return;
  const following = lists[list].slice(indexOf(current) + moveOn);
  [lists, revision] = [{ ...lists, ...state.lists }, state.revision];
  const ids = new Set(lists[list].map(({ id }) => id));
  current = following.find(({ id }) => ids.has(id))?.id ?? lists[list][0]?.id;
  loaded.clear();
}

function drawList() {
  for (const button of document.querySelectorAll("[data-list]")) {
    button.ariaPressed = button.dataset.list === list;
    button.querySelector("b")?.replaceChildren(lists[button.dataset.list].length.toLocaleString("en"));
  }
  const at = indexOf(current);
  $("rows").replaceChildren(...lists[list].slice(Math.max(0, at - ROWS_AROUND), at + ROWS_AROUND).map(({ id, title, note }) => element(
    "li", {}, element(
      "button", { ariaCurrent: id === current, tabIndex: -1, onclick: () => inTurn(() => go(list, id)) },
      element("span", { className: "sentence" }, title), element("span", { className: "muted" }, note ? `${id}: ${note}` : id),
    ),
  )));
  $("rows").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

function closeUp(frame, { size, changes: [{ box }] }) {
  const share = Math.max((box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1]);
  const zoom = Math.max(1, Math.min(CLOSE_UP / share, Math.min(...size) / FEWEST_PIXELS));
  const [left, top] = size.map((length, axis) => clamp(0.5 - (zoom * (box[axis] + box[axis + 2])) / 2 / length, 1 - zoom, 0));
  Object.assign(frame.style, { width: percent(zoom), left: percent(left), top: percent(top) });
}

function drawStage() {
  const { id, comparison, clip } = shown;
  const figures = frames(comparison, (side, alt) => pictureAt(addressOf(id, side), alt));
  for (const figure of figures) {
    const image = figure.querySelector("img");
    image.decode().catch(() => figure.append(element("p", { className: "lost muted" }, "This picture is no longer there.")));
    if (!isAdding() && !isWhole) closeUp(figure.firstChild, comparison);
  }
  const video = clip && element("video", { src: `clip?${new URLSearchParams({ id })}`, controls: true, autoplay: true, muted: true, loop: true });
  // No browser plays MJPEG, for one.
  if (video) video.onerror = () => video.replaceWith(element("a", { href: video.src, download: `${id}-clip`, textContent: "Download the clip, which this browser cannot play" }));
  $("stage").replaceChildren(...figures.map((figure) => cellOf(figure, comparison.size)), ...(video ? [video] : []));
  painter = isAdding() && makePainter(shown, figures, (changes, problem) => {
    $("add").disabled = $("relabel").disabled = !changes.length;
    $("title").textContent = problem || changes.map(({ label }) => label).join("; ") || "Paint over what was missed, in the picture that shows it";
  });
}

async function show(isSameStage = false) {
  drawList();
  document.body.classList.toggle("is-adding", isAdding());
  $("empty").textContent = current ? "Loading…" : EMPTY[list];
  const earlier = shown;
  if (!current || (isAdding() && !earlier?.grid)) [$("empty").hidden, $("work").hidden] = [false, true];
  shown = null;
  if (!current) return;
  try {
    shown = await load(current);
  } finally {
    if (!shown) $("empty").textContent = "This one cannot be shown. Choose another from the list.";
    [$("empty").hidden, $("work").hidden] = [Boolean(shown), !shown];
  }
  if (isSameStage && JSON.stringify(earlier) === JSON.stringify(shown)) return;
  const facts = Object.entries(shown.facts).filter(([, value]) => value).map(([name, value]) => `${name} ${value}`);
  $("title").textContent = shown.title;
  $("note").textContent = shown.note ?? "";
  $("facts").textContent = [shown.id, ...facts, `${indexOf(current) + 1} of ${lists[list].length}`].join(" · ");
  $("accept").firstChild.textContent = list === "aside" ? "Bring back" : "Accept";
  $("relabel").firstChild.textContent = isAdding() ? "Add under another name" : "Relabel";
  $("relabel").disabled = false;
  $("forget").hidden = !shown.verdict;
  drawStage();
  for (const { id } of lists[list].slice(indexOf(current) + 1).slice(0, AHEAD)) load(id);
}

async function go(to, id) {
  complain(null);
  if (to === "places" && !isAdding()) {
    const { places, nearest } = await ask("places", {}, { id: current ?? "" });
    [lists.places, id] = [places, nearest];
  }
  list = to;
  current = indexOf(id) < 0 ? lists[list][0]?.id : id;
  await show();
}

function step(by) {
  const row = lists[list][indexOf(current) + by];
  return row && go(list, row.id);
}

function remember(entry) {
  undoable.push(entry);
  $("undo").disabled = false;
}

// What else a verdict has done, which the reviewer would not see otherwise.
function effects(earlier, id) {
  const others = (rows, test = () => true) => rows.filter((row) => row.id !== id && test(row)).length;
  const renamed = (rows) => others(rows, ({ note }) => note === `named like ${id}`);
  const [aside, named] = [others(lists.aside) - others(earlier.aside), renamed(lists.queue) - renamed(earlier.queue)];
  return [aside > 0 && `${aside} like it set aside.`, aside < 0 && `${-aside} brought back.`, named > 0 && `${named} like it renamed.`].filter(Boolean).join(" ");
}

async function decide(action, name = "") {
  if (!shown) return;
  const { id, verdict } = shown;
  const earlier = lists;
  const state = await ask("decide", { action, id, name, seen: verdict });
  const restoring = { "": "undo", accepted: "accept", rejected: "reject" }[verdict] ?? "relabel";
  const isRemoved = action === "undo" && !Object.values(state.lists).flat().some((row) => row.id === id);
  if (!isRemoved) remember({ list, orders: [{ action: restoring, id, name: shown.name, seen: state.verdict }] });
  take(state, true);
  complain(null);
  say(`${id} ${state.verdict || "has no verdict now"}. ${effects(earlier, id)}`);
  await show();
}

async function add(name = "") {
  const state = await ask("add", { ...painter.painting(), name });
  remember({ list, place: current, orders: state.added.map((id) => ({ action: "undo", id })) });
  take(state);
  complain(null);
  say(`Added as ${state.added.join(", ")}.`);
  await show();
}

async function undo() {
  const last = undoable.pop();
  $("undo").disabled = !undoable.length;
  if (!last) return;
  for (const order of last.orders) take(await ask("decide", order));
  say(`Undone: ${last.orders.map(({ id }) => id).join(", ")}.`);
  await go(last.list, last.place ?? last.orders[0].id);
}

// The thing in view never changes under the reviewer's hand: if it has left the list, it stays until the next key.
async function poll() {
  const state = await ask("lists", {}, { revision });
  const kept = lists[list][indexOf(current)];
  const at = indexOf(current);
  take(state);
  if (!state.lists) return;
  if (kept && indexOf(kept.id) < 0) lists[list].splice(at, 0, { ...kept, note: "decided elsewhere" });
  current = kept?.id ?? current;
  await (isAdding() || $("naming").open ? drawList() : show(true));
}

function askName() {
  $("naming").querySelector("form").reset();
  $("naming").showModal();
}

$("nouns").append(...Object.keys(START.nouns).map((noun) => element("option", { value: noun })));
$("naming").querySelector("form").onsubmit = () => {
  const name = `${$("category").value}:${$("noun").value} ${$("event").value}`;
  inTurn(() => (isAdding() ? add(name) : decide("relabel", name)));
};
$("cancel").onclick = () => $("naming").close();
$("relabel").onclick = askName;
$("outlines").onclick = () => $("viewer-boxes").click();
for (const button of document.querySelectorAll("[data-list]")) button.onclick = () => inTurn(() => go(button.dataset.list));
for (const [id, task] of Object.entries({
  accept: () => decide("accept"),
  reject: () => decide("reject"),
  forget: () => decide("undo"),
  add: () => add(),
  undo,
  clear: drawStage,
  previous: () => step(-1),
  next: () => step(1),
  whole() {
    $("whole").ariaPressed = isWhole = !isWhole;
    drawStage();
  },
  enlarge: () => viewer.open({ ...shown, comparisons: [shown.comparison] }, 0),
})) $(id).onclick = () => inTurn(task);

function keepPolling(hasFailed = false) {
  inTurn(async () => {
    let fails = true;
    try {
      await poll();
      fails = false;
      if (hasFailed) complain(null);
    } finally {
      setTimeout(keepPolling, 1000 * POLL_SECONDS, fails);
    }
  });
}
keepPolling();
