const ENTRIES = JSON.parse($("entries").textContent);
const EMBEDDED = JSON.parse($("embedded").textContent);
const MOST_PRINTED = 1000;

const picture = (name) => EMBEDDED[name] ?? name;
const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

function facts(entry) {
  return element("dl", { className: "facts" }, ...(entry.facts ?? []).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

function frames(view) {
  return ["before", "after"].map((side, index) => {
    const heat = view.heat[index];
    const values = heat && Array.from(atob(heat.cells), (cell) => cell.charCodeAt(0) / 255);
    return element("div", {}, element(
      "figure", { className: "frame", style: `aspect-ratio:${view.size[0]}/${view.size[1]}` },
      element("img", { src: picture(view.pictures[index]), alt: `${side} image` }),
      heat && drawHeat(element("canvas"), values, heat.columns),
      ...drawBoxes(view.changes, side, view.size),
      element("figcaption", {}, view.labels[index]),
    ));
  });
}

function card(entry) {
  const views = element("div", { className: "views" });
  const caption = element("p", { className: "sentence" });
  const parts = element("ol", { className: "parts" });
  const show = (index) => {
    const view = entry.comparisons[index];
    views.replaceChildren(...frames(view));
    caption.textContent = view.caption;
    parts.replaceChildren(...(view.changes.length > 1 ? listChanges(view.changes) : []));
    parts.hidden = view.changes.length < 2;
  };
  let steps = parts;
  if (entry.comparisons?.[0].caption) {
    const last = entry.comparisons.length - 1;
    const slider = element("input", { type: "range", max: last, value: entry.peak, hidden: !last, ariaLabel: "Step through the event" });
    slider.oninput = () => show(slider.valueAsNumber);
    steps = element("div", { className: "steps" }, slider, caption, parts);
  }
  if (entry.comparisons) show(entry.peak);

  const score = entry.kind === "scene" ? ["Whole scene"] : ["Score ", element("b", {}, entry.score.toFixed(2))];
  const about = element(
    "div", { className: "about" },
    element("div", { className: "heading" }, element("span", { className: "dot" }, entry.id), element("span", {}, ...score)),
    element("h3", { className: "sentence" }, entry.title), facts(entry),
    ...(entry.warnings ?? []).map((warning) => element("p", { className: "note sentence" }, warning)), steps,
  );
  const node = element("article", { className: `card panel ${entry.kind}`, tabIndex: -1 }, about, views);
  if (entry.comparisons) node.show = show;
  views.onclick = () => node.classList.toggle("large");
  return node;
}

function row(entry) {
  return element(
    "div", { className: `row ${entry.kind}`, tabIndex: -1 },
    element("span", { className: "dot" }, entry.id),
    element("div", {}, entry.title, ...(entry.warnings ?? []).map((text) => element("p", { className: "note" }, text)), facts(entry)),
    element("span", { className: "muted" }, entry.score?.toFixed(2)),
  );
}

// Only a page's worth of each list is in the document, which is what keeps a report of 10,000 pairs quick.
class List {
  constructor(id, kinds, draw, pageSize) {
    Object.assign(this, { section: $(id), draw, pageSize, all: ENTRIES.filter((entry) => kinds.includes(entry.kind)) });
    this.items = this.section.querySelector(".items");
    this.more = this.section.querySelector(".more");
    this.section.hidden = !this.all.length;
  }

  filter(passes, strongestFirst) {
    this.matches = this.all.filter(passes);
    if (strongestFirst) this.matches.sort((a, b) => (b.score ?? 0) - (a.score ?? 0));
    this.open(0);
  }

  open(start) {
    this.start = this.end = start;
    this.items.replaceChildren(...(this.matches.length ? [] : [element("p", { className: "empty" }, "Nothing matches the filters.")]));
    this.extend(start + this.pageSize);
  }

  extend(end) {
    const added = this.matches.slice(this.end, end);
    this.items.append(...added.map(this.draw));
    this.end += added.length;
    const [found, all, from, to] = [this.matches.length, this.all.length, this.start + 1, this.end].map((n) => n.toLocaleString("en"));
    const part = this.end - this.start < this.matches.length ? ` · showing ${from} to ${to}` : "";
    this.section.querySelector(".tally").textContent = (found === all ? all : `${found} of ${all} match`) + part;
    this.more.hidden = this.end >= this.matches.length && !this.start;
    this.more.textContent = this.end < this.matches.length ? "Show more" : "Back to the first";
    if (this.end >= this.matches.length && this.start) this.more.onclick = () => this.open(0);
    else this.more.onclick = () => this.extend(this.end + this.pageSize);
  }
}

const LISTS = [
  new List("changes", ["change", "scene"], card, 50),
  new List("failures", ["error"], row, 100),
  new List("no-data", ["no_data"], row, 10),
  new List("unchanged", ["unchanged"], row, 10),
];

function searchable(entry) {
  const captions = (entry.comparisons ?? []).flatMap((view) => [view.caption, ...view.changes.flatMap((change) => [change.caption, change.label])]);
  return (entry.text ??= fold([entry.id, entry.title, ...captions, ...(entry.facts ?? []).map(([, value]) => value)].join("\n")));
}

function refresh() {
  // A phrase in quotes must occur as it is; other words may occur anywhere.
  const terms = [...fold($("search").value).matchAll(/"([^"]+)"?|[^\s"]+/g)].map(([word, phrase]) => phrase ?? word);
  const least = $("score").valueAsNumber;
  $("score-value").value = least.toFixed(2);
  const passes = (entry) => Number((entry.score ?? 1).toFixed(2)) >= least && terms.every((term) => searchable(entry).includes(term));
  for (const list of LISTS) list.filter(passes, $("order").value === "score");
  for (const entry of ENTRIES) entry.marks?.forEach((node) => node.classList.toggle("filtered", !passes(entry)));
  for (const listener of LISTENERS) listener(passes);
}

function search(phrase) {
  $("search").value = `"${phrase}"`;
  refresh();
}

function reveal(entry, step = entry.peak) {
  const list = LISTS.find((candidate) => candidate.all.includes(entry));
  if (!list.matches.includes(entry)) {
    $("search").value = "";
    $("score").value = 0;
    refresh();
  }
  const index = list.matches.indexOf(entry);
  if (index < list.start || index >= list.end) list.open(index - (index % list.pageSize));
  const node = list.items.children[index - list.start];
  node.show?.(step);
  node.scrollIntoView();
  node.focus({ preventScroll: true });
}

async function printMatches() {
  for (const list of LISTS.slice(0, 2)) list.extend(list.start + MOST_PRINTED);
  await Promise.allSettled([...document.images].map((image) => image.decode()));
  print();
}

// A button on the overview that leads to its entry, and fades when the filters hide the entry.
function mark(entry) {
  const node = element("button", { className: `mark ${entry.kind}`, title: `${entry.id}: ${entry.title}`, tabIndex: -1 });
  node.onclick = () => reveal(entry);
  (entry.marks ??= []).push(node);
  return node;
}

const LISTENERS = [];
ENTRIES.filter(({ kind }) => kind === "change").sort((a, b) => b.score - a.score).forEach((entry, index) => (entry.rank = index + 1));
$("overview").append(...overview(OVERVIEW, { entries: ENTRIES, threshold: THRESHOLD, picture, mark, reveal, search, frames, onFilter: (listener) => LISTENERS.push(listener) }).filter(Boolean));
for (const id of ["search", "score", "order"]) $(id).oninput = refresh;
for (const name of ["heat", "boxes"]) {
  $(`show-${name}`).oninput = ({ target }) => document.body.classList.toggle(`no-${name}`, !target.checked);
}
$("print").onclick = printMatches;
document.querySelector(".toolbar").hidden = !ENTRIES.length;
refresh();
