// Only a page's worth of each list is in the document, which is what keeps a report of 10,000 pairs quick.
class List {
  constructor(id, kinds, draw, pageSize) {
    Object.assign(this, { section: $(id), draw, pageSize, all: ENTRIES.filter((entry) => kinds.includes(entry.kind)) });
    [this.items, this.earlier, this.more] = [".items", ".earlier", ".more"].map((part) => this.section.querySelector(part));
    this.section.hidden = !this.all.length;
    this.earlier.onclick = () => this.go(this.start - 1, [Math.max(0, this.start - pageSize), this.end]);
    this.more.onclick = () => this.go(this.end, [this.start, this.end + pageSize]);
  }

  filter(passes) {
    this.matches = this.all.filter(passes);
    if ($("order").value === "score") this.matches.sort((a, b) => (b.score ?? 0) - (a.score ?? 0));
    // "No change" with a warning, such as that a pair could not be aligned, must not be lost among the sound ones.
    if (this.section.id === "unchanged") this.matches.sort((a, b) => ("warnings" in b) - ("warnings" in a));
    this.nodes = new Map();
    this.open(0, this.pageSize);
  }

  open(start, end) {
    const shown = this.matches.slice(start, end);
    [this.start, this.end] = [start, start + shown.length];
    this.nodes = new Map(shown.map((entry) => [entry, this.nodes.get(entry) ?? this.draw(entry)]));
    this.items.replaceChildren();
    for (const node of this.nodes.values()) this.items.append(node);
    if (!shown.length) this.items.append(element("p", { className: "empty" }, "Nothing matches the filters."));
    const [found, all, from, to] = [this.matches.length, this.all.length, this.start + 1, this.end].map(grouped);
    const part = shown.length < this.matches.length ? ` · showing ${from} to ${to}` : "";
    this.section.querySelector(".tally").textContent = (found === all ? all : `${found} of ${all} match`) + part;
    this.earlier.hidden = !start;
    this.more.hidden = this.end >= this.matches.length;
  }

  go(index, range) {
    const first = index - (index % this.pageSize);
    if (range || index < this.start || index >= this.end) this.open(...(range ?? [first, first + this.pageSize]));
    const node = this.nodes.get(this.matches[index]);
    node.scrollIntoView({ block: range ? "nearest" : "start" });
    node.focus({ preventScroll: true });
    return node;
  }
}

const LISTS = [
  new List("changes", ["change", "scene"], card, 50),
  new List("failures", ["error"], row, 100),
  new List("no-data", ["no_data"], row, 10),
  new List("unchanged", ["unchanged"], row, 10),
];

const listOf = (entry) => LISTS.find((list) => list.all.includes(entry));

function goToCard(entry) {
  const index = listOf(entry)?.matches.indexOf(entry) ?? -1;
  return index < 0 ? null : listOf(entry).go(index);
}

// It is a step in the history, so Back brings back the place and any filters that hid the entry.
function reveal(entry, step = entry.peak) {
  const hidden = !listOf(entry).matches.includes(entry);
  state.go({ ...(hidden ? filters.cleared : {}), show: entry.id });
  goToCard(entry).show?.(step);
}

// A button on the overview, or a shape of its own, that leads to its entry and fades when the filters hide the entry.
function mark(entry, node = element("button")) {
  const words = `${entry.id}: ${entry.title}`;
  node.classList.add("mark", entry.kind);
  Object.assign(node, { ariaLabel: words, tabIndex: -1, onclick: () => reveal(entry) });
  if (node instanceof SVGElement) {
    node.role = "button";
    node.append(svg("title", {}, words));
    node.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      reveal(entry);
    };
  } else node.title = words;
  (entry.marks ??= []).push(node);
  return node;
}

function pointAt(entry) {
  entry.marks[0].dispatchEvent(new Event("pointed"));
  for (const node of document.querySelectorAll(".mark.pointed")) node.classList.remove("pointed");
  for (const node of entry.marks) node.classList.add("pointed");
  entry.marks[0].focus({ preventScroll: true });
  entry.marks[0].scrollIntoView({ block: "center" });
}

// The marks are one stop for Tab, and the arrow keys go through them in the lists' order.
const listedMarks = () => LISTS.flatMap((list) => list.matches).flatMap((entry) => entry.marks?.[0] ?? []);

function enterMarksAt(node) {
  for (const other of document.querySelectorAll('.mark[tabindex="0"]')) other.tabIndex = -1;
  if (node) node.tabIndex = 0;
}

$("overview").addEventListener("focusin", ({ target }) => target.matches(".mark") && enterMarksAt(target));
$("overview").addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (!step || event.defaultPrevented || !event.target.matches(".mark")) return;
  event.preventDefault();
  const marks = listedMarks();
  marks.at((marks.indexOf(event.target) + step) % marks.length)?.focus();
});

// Paper has no "Show more", so it gets every change and failure that matches, whoever asks to print.
let onScreen = null;

function layOutForPaper() {
  onScreen ??= { scroll: scrollY, ranges: LISTS.slice(0, 2).map((list) => [list, list.start, list.end]) };
  for (const [list] of onScreen.ranges) if (list.nodes.size < list.matches.length) list.open(0, Infinity);
}

addEventListener("beforeprint", layOutForPaper);
addEventListener("afterprint", () => {
  if (!onScreen) return;
  for (const [list, start, end] of onScreen.ranges) list.open(start, end);
  scrollTo(0, onScreen.scroll);
  onScreen = null;
});
$("print").onclick = async () => {
  layOutForPaper();
  await Promise.allSettled([...document.images].map((node) => node.decode()));
  print();
};

// A page cannot ask whether a file exists, but it can try to load a picture.
function noticeIfAlone() {
  const onerror = () => {
    REPORT.alone = true;
    $("alone").hidden = false;
    for (const link of document.querySelectorAll(".top nav a, .links a")) link.removeAttribute("href");
  };
  element("img", { onerror, src: linkTo(REPORT.probe) });
}

// In a scope of its own, so that an overview's names cannot clash with the page's.
const overview = (() => {
{% include "overviews/" ~ page.overview.name ~ ".js" %}
return drawOverview;
})();

$("plain").remove();
filters.onChange((passes) => {
  onScreen = null;
  for (const list of LISTS) list.filter(passes);
  for (const entry of ENTRIES) entry.marks?.forEach((node) => node.classList.toggle("filtered", !passes(entry)));
  enterMarksAt(listedMarks()[0]);
});
$("overview").append(...overview(OVERVIEW, {
  entries: ENTRIES, threshold: REPORT.threshold, state, picture, mark, reveal, frames: cardFrames, onFilter: filters.onChange, wallTime,
  enlarge: (id, comparison) => viewer.open({ id, title: "", comparisons: [comparison] }, 0),
}).filter(Boolean));
$("overview").hidden = !$("overview").children.length;
$("failed")?.querySelector("a").addEventListener("click", (event) => {
  event.preventDefault();
  const [first] = LISTS[1].all;
  state.go({ ...filters.cleared, show: first.id });
  goToCard(first);
});
document.querySelector(".toolbar").hidden = !ENTRIES.length;

function goToShownCard() {
  $("viewer").close();
  goToCard(ENTRIES.find(({ id }) => id === state.get("show")));
}

state.start();
goToShownCard();
addEventListener("popstate", goToShownCard);
noticeIfAlone();
