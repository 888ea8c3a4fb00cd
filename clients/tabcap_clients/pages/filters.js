// The controls above the lists. The address holds their state, so Back, a reload and a sent link all show the same list.
const filters = (() => {
  const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  const capital = (name) => name[0].toUpperCase() + name.slice(1);
  const valuesOf = (facet, name) => [facet[name] ?? []].flat().filter(Boolean);
  const facetsOf = ({ facets = [], review }) => (review ? (facets.length ? facets : [{}]).map((facet) => ({ ...facet, review })) : facets);
  const controls = new Map(); // by their names in the address
  const listeners = [];

  function add(name, node, blank, words) {
    controls.set(name, { node, blank, words });
    node.oninput = changed;
    return node;
  }

  const valueOf = (node) => (node.type === "checkbox" ? String(Number(node.checked)) : node.value);
  const isSet = (name) => controls.has(name) && valueOf(controls.get(name).node) !== controls.get(name).blank;
  const narrowing = () => [...controls].filter(([name, { words }]) => words && isSet(name) && controls.get(name).node.value);

  function facetSelect(name) {
    const counts = new Map();
    for (const entry of ENTRIES) {
      for (const value of new Set(facetsOf(entry).flatMap((facet) => valuesOf(facet, name)))) counts.set(value, (counts.get(value) ?? 0) + 1);
    }
    if (!counts.size) return null;
    const options = [...counts].sort(([a], [b]) => a.localeCompare(b)).map(([value, number]) => new Option(`${value} (${number.toLocaleString("en")})`, value));
    const select = element("select", { id: `facet-${name}`, ariaLabel: capital(name) }, new Option(`Any ${name}`, ""), ...options);
    return add(name, select, "", (value) => `${name} ${value}`);
  }

  // Times stay as the camera gave them, whatever the reader's time zone.
  const origin = REPORT.start && Date.parse(`${REPORT.start}Z`);

  function secondsOf(text) {
    if (REPORT.start) return (Date.parse(`${text}Z`) - origin) / 1000;
    return /^\s*\d+(:\d+){0,2}(\.\d+)?\s*$/.test(text) ? text.split(":").reduce((total, part) => 60 * total + Number(part), 0) : NaN;
  }

  function timeField(name, seconds) {
    const text = new Date((origin ?? 0) + 1000 * seconds).toISOString();
    const node = REPORT.start
      ? element("input", { id: name, type: "datetime-local", step: 1, value: text.slice(0, 19) })
      : element("input", { id: name, type: "text", autocomplete: "off", placeholder: Math.floor(seconds / 3600) + text.slice(13, 19), title: "h:mm:ss, m:ss or seconds" });
    return element("label", {}, capital(name), add(name, node, node.value, (value) => `${name} ${value.replace("T", " ")}`));
  }

  function timeLimit(name, otherwise) {
    const node = controls.get(name)?.node;
    const seconds = isSet(name) && node.value ? secondsOf(node.value) : otherwise;
    if (node) node.ariaInvalid = Number.isNaN(seconds);
    return Number.isNaN(seconds) ? otherwise : seconds;
  }

  function searchable(entry) {
    const captions = (entry.comparisons ?? []).flatMap(({ caption, changes }) => [caption, ...changes.flatMap((change) => [change.caption, change.label])]);
    const facets = (entry.facets ?? []).flatMap((facet) => Object.values(facet).flat());
    return fold([entry.id, entry.title, ...new Set([...captions, ...facets]), ...(entry.facts ?? []).map(([, value]) => value)].join("\n"));
  }

  // Letters match from the start of a word, so "appeared" does not find "disappeared". A phrase in quotes occurs as it is.
  function searchPatterns() {
    const terms = [...fold($("search").value).matchAll(/"([^"]+)"?|[^\s"]+/g)].map(([word, phrase]) => phrase ?? word);
    return terms.map((term) => new RegExp((/^[a-z]/.test(term) ? "(?<![a-z])" : "") + term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")));
  }

  function test() {
    const [patterns, least] = [searchPatterns(), $("score").valueAsNumber];
    const [from, to] = [timeLimit("from", -Infinity), timeLimit("to", Infinity)];
    const chosen = facetNames.filter(isSet).map((name) => [name, controls.get(name).node.value]);
    const fits = (facet) => chosen.every(([name, value]) => valuesOf(facet, name).includes(value)); // all in one change
    return (entry) => (entry.score ?? 1) >= least
      && (!chosen.length || facetsOf(entry).some(fits))
      && (!entry.period || (entry.period[0] < to + 1 && entry.period[1] >= from)) // "to 0:40" holds all of that second
      && patterns.every((pattern) => pattern.test((entry.text ??= searchable(entry))));
  }

  function apply() {
    const said = narrowing().map(([, { node, words }]) => words(node.value));
    $("score-value").value = $("score").valueAsNumber.toFixed(2);
    $("filtered").textContent = said.length ? `Filtered by: ${said.join("; ")}.` : "Not filtered.";
    $("clear").hidden = !said.length;
    for (const name of facetNames) controls.get(name)?.node.classList.toggle("chosen", isSet(name));
    const passes = test();
    for (const listener of listeners) listener(passes);
  }

  function drawLayers() {
    for (const layer of ["heat", "boxes"]) {
      document.body.classList.toggle(`no-${layer}`, !$(`show-${layer}`).checked);
      $(`viewer-${layer}`).checked = $(`show-${layer}`).checked;
    }
  }

  let lastWrite = 0;
  let writing = null;
  function writeAddress() {
    // Browsers refuse more than a few changes of address a second, which a dragged slider would exceed.
    clearTimeout(writing);
    const wait = lastWrite + 300 - performance.now();
    if (lastWrite && wait > 0) return void (writing = setTimeout(writeAddress, wait));
    lastWrite = performance.now();
    const state = new URLSearchParams([...controls].filter(([name]) => isSet(name)).map(([name, { node }]) => [name, valueOf(node)]));
    history.replaceState(null, "", `${location.href.split("#")[0]}${state.size ? "#" : ""}${state}`);
  }

  function changed(event) {
    if (event?.target.type === "checkbox") drawLayers();
    else apply();
    writeAddress();
  }

  function readAddress() {
    const state = new URLSearchParams(location.hash.slice(1));
    clearTimeout(writing);
    for (const [name, { node, blank }] of controls) {
      const value = state.get(name) ?? blank;
      if (facetNames.includes(name) && ![...node.options].some((option) => option.value === value)) node.append(new Option(`${value} (0)`, value));
      if (node.type === "checkbox") node.checked = value === "1";
      else node.value = value;
    }
    drawLayers();
    apply();
  }

  function clear() {
    for (const { node, blank, words } of controls.values()) if (words) node.value = blank;
    changed();
  }

  add("search", $("search"), "", (text) => `the words ${text}`);
  add("score", $("score"), "0", (least) => `score from ${least}`);
  add("order", $("order"), REPORT.strongestFirst ? "score" : "source");
  add("heat", $("show-heat"), REPORT.outlines ? "0" : "1");
  add("boxes", $("show-boxes"), "1");
  for (const layer of ["heat", "boxes"]) $(`viewer-${layer}`).oninput = () => $(`show-${layer}`).click();
  const facetNames = [...new Set(ENTRIES.flatMap((entry) => facetsOf(entry).flatMap(Object.keys)))];
  const ends = ENTRIES.flatMap((entry) => entry.period ?? []).sort((a, b) => a - b);
  const times = ends.length ? [timeField("from", Math.floor(ends[0])), timeField("to", Math.ceil(ends.at(-1)))] : [];
  $("facets").prepend(...facetNames.map(facetSelect).filter(Boolean), ...times);
  $("clear").onclick = () => { clear(); $("search").focus({ preventScroll: true }); };
  addEventListener("hashchange", readAddress);
  // A link that is followed at once must not outrun the address.
  addEventListener("click", ({ target }) => { if (target.closest("a[href]")) { lastWrite = 0; writeAddress(); } }, true);

  return {
    start: readAddress,
    clear,
    onChange: (listener) => listeners.push(listener),
    search(phrase) {
      $("search").value = `"${phrase}"`;
      changed();
    },
  };
})();
