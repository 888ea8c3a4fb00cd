// How one entry looks: a card with pictures, or a row without.
const EMBEDDED = new Map(($("embedded").textContent.match(/data:[^)]+/g) ?? []).map((address, index) => [REPORT.embedded[index], address]));
const linkTo = (path) => path.split("/").map(encodeURIComponent).join("/");
const picture = (name) => EMBEDDED.get(name) ?? linkTo(name);

// The page's own copy may be smaller than the file beside it, which a page that was sent alone does not have.
function image(name, alt, full) {
  const addresses = [...new Set([full && !REPORT.alone ? linkTo(name) : picture(name), picture(name)])];
  const node = element("img", { src: addresses.shift(), alt, draggable: false });
  node.onerror = () => {
    if (addresses.length) node.src = addresses.shift();
    else node.replaceWith(element("span", { className: "missing" }, "This picture is in the report's folder, which is not here."));
  };
  return node;
}

const cardFrames = (comparison) => frames(comparison, (name, alt) => image(name, alt, false));
const viewer = makeViewer((name, alt) => image(name, alt, true));

// Rounded down, so that a score which reads 0.75 passes a filter of 0.75.
const scoreText = (score) => (Math.floor(100 * score + 1e-9) / 100).toFixed(2);

function facts(entry) {
  return element("dl", { className: "facts" }, ...(entry.facts ?? []).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

function links(entry, ...buttons) {
  const files = (entry.links ?? []).map(([words, path, start]) => {
    const href = linkTo(path) + (start ? `#t=${start}` : "");
    return element("a", REPORT.alone ? {} : { href, onclick: () => state.set({ show: entry.id }) }, words); // Back returns to this card
  });
  const wayBack = entry.marks && REPORT.wayBack && element("button", { className: "way-back", onclick: () => pointAt(entry) }, REPORT.wayBack);
  const all = [...buttons, wayBack, ...files].filter(Boolean);
  return all.length > 0 && element("p", { className: "links" }, ...all);
}

const notes = (entry) => (entry.warnings ?? []).map((warning) => element("p", { className: "note sentence" }, warning));

function card(entry) {
  const comparisons = entry.comparisons ?? [];
  const views = element("div", { className: "views" });
  const caption = element("p", { className: "sentence" });
  const parts = element("ol", { className: "parts", hidden: true });
  const slider = element("input", { type: "range", max: comparisons.length - 1, hidden: comparisons.length < 2, ariaLabel: "Step through time" });
  const show = (step) => {
    const comparison = comparisons[step];
    if (!comparison) return;
    slider.value = entry.step = step;
    slider.ariaValueText = comparison.labels[1];
    views.replaceChildren(...cardFrames(comparison));
    caption.textContent = comparison.caption;
    parts.hidden = comparison.changes.length < 2;
    parts.replaceChildren(...(parts.hidden ? [] : listChanges(comparison.changes)));
  };
  slider.oninput = () => show(slider.valueAsNumber);
  show(entry.step ?? entry.peak);
  const enlarge = (views.onclick = () => viewer.open(entry, entry.step));

  const score = entry.kind === "scene" ? ["Whole scene"] : "score" in entry ? ["Score ", element("b", { title: entry.score }, scoreText(entry.score))] : [];
  const words = new Set((entry.facets ?? []).flatMap((facet) => Object.values(facet).flat()).filter(Boolean));
  const about = element(
    "div", { className: "about" },
    element("div", { className: "heading" }, element("span", { className: "dot" }, entry.id), element("span", {}, ...score)),
    element("h3", { className: "sentence" }, entry.title),
    element("p", { className: "chips" }, entry.review && element("span", { className: "chip reviewed" }, entry.review), ...[...words].map(chip)),
    facts(entry), ...notes(entry),
    comparisons.length > 1 || comparisons[0]?.caption ? element("div", { className: "steps" }, slider, caption, parts) : parts,
    links(entry, comparisons.length > 0 && element("button", { className: "enlarge", onclick: enlarge }, "Enlarge")),
  );
  return element("article", { className: `card panel ${entry.kind}`, tabIndex: -1, show }, about, comparisons.length > 0 && views);
}

function row(entry) {
  return element(
    "div", { className: `row ${entry.kind}`, tabIndex: -1 },
    element("span", { className: "dot" }, entry.id),
    element("div", {}, entry.title, ...notes(entry), facts(entry), links(entry)),
    element("span", { className: "muted" }, "score" in entry && scoreText(entry.score)),
  );
}
