// The toolbar's controls, each bound to a name in the state, and the test of an entry that the state amounts to.
const filters = (() => {
  const capital = (name) => name[0].toUpperCase() + name.slice(1);
  const valuesOf = (facet, name) => [facet[name] ?? []].flat().filter(Boolean);
  const wording = new Map(); // for each name that narrows the lists, how its value is said on paper
  const listeners = [];

  // A verdict is filtered like a property of each of the entry's changes.
  function facetsOf({ facets = [], review }) {
    if (!review) return facets;
    return (facets.length ? facets : [{}]).map((facet) => ({ ...facet, review }));
  }

  // `blank` is the control's value while the state lacks the name. A bout of typing or dragging is one step for Back.
  let lastUsed = null;
  let inUse = null;
  function bind(name, node, blank = "") {
    const isBox = node.type === "checkbox";
    node.oninput = () => {
      const value = isBox ? String(Number(node.checked)) : node.value;
      const changes = { [name]: value === blank ? "" : value };
      inUse = node;
      if (isBox) state.set(changes);
      else if (node === lastUsed && node.matches("input")) state.set({ ...changes, show: "" });
      else state.go({ ...changes, show: "" });
      lastUsed = node;
      inUse = null;
    };
    node.onblur = () => (lastUsed = null);
    state.watch([name], () => {
      if (node === inUse) return; // a half-typed time has no value yet, and must not be reset
      lastUsed = null;
      const value = state.get(name) || blank;
      if (isBox) node.checked = value === "1";
      else node.value = value;
    });
    return node;
  }

  function secondsOf(name) {
    const text = state.get(name);
    if (REPORT.start) return secondsAt(Date.parse(`${text}Z`), name === "to" ? Math.max : Math.min);
    return /^\s*\d+(:\d+){0,2}(\.\d+)?\s*$/.test(text) ? text.split(":").reduce((total, part) => 60 * total + Number(part), 0) : NaN;
  }

  function timeField(name, seconds) {
    const text = new Date(wallTime(seconds)).toISOString();
    const node = REPORT.start
      ? element("input", { id: name, type: "datetime-local", step: 1, value: text.slice(0, 19) })
      : element("input", { id: name, type: "text", autocomplete: "off", placeholder: Math.floor(seconds / 3600) + text.slice(13, 19), title: "h:mm:ss, m:ss or seconds" });
    wording.set(name, (value) => `${name} ${value.replace("T", " ")}`);
    state.watch([name], () => (node.ariaInvalid = Boolean(state.get(name)) && Number.isNaN(secondsOf(name))));
    return element("label", {}, capital(name), bind(name, node, node.value));
  }

  // All but the facets. A time that is missing or unreadable is NaN, with which no comparison holds.
  function plainTest() {
    const hasWords = searchFor(state.get("search"));
    const least = Number(state.get("score")) || 0;
    const [from, to] = ["from", "to"].map(secondsOf);
    const isOutside = ([start, end]) => start >= to + 1 || end < from; // "to 0:40" holds all of that second
    return (entry) => (entry.score ?? 1) >= least && !isOutside(entry.period ?? []) && hasWords(entry);
  }

  // One change of an entry must fit all the choices.
  function facetTest(except) {
    const chosen = [...selects.keys()].filter((name) => name !== except && state.get(name)).map((name) => [name, state.get(name)]);
    return (facet) => chosen.every(([name, value]) => valuesOf(facet, name).includes(value));
  }

  function test() {
    const passesPlainly = plainTest();
    const fits = facetTest();
    const anyFits = fits({});
    return (entry) => (anyFits || facetsOf(entry).some(fits)) && passesPlainly(entry);
  }

  function facetSelect(name) {
    const values = new Set(CHANGES.flatMap(facetsOf).flatMap((facet) => valuesOf(facet, name)));
    if (!values.size) return [];
    const options = [...values].sort((a, b) => a.localeCompare(b)).map((value) => new Option(value, value));
    const select = element("select", { id: `facet-${name}`, ariaLabel: capital(name) }, new Option(`Any ${name}`, ""), ...options);
    wording.set(name, (value) => `${name} ${value}`);
    state.watch([name], () => {
      const value = state.get(name);
      if (![...select.options].some((option) => option.value === value)) select.append(new Option(value, value));
      select.classList.toggle("chosen", Boolean(value));
    });
    return [[name, bind(name, select)]];
  }

  // Each option says how many entries it would leave, with the other filters as they are.
  function countOptions() {
    const candidates = CHANGES.filter(plainTest());
    for (const [name, select] of selects) {
      const fits = facetTest(name);
      const counts = new Map();
      for (const entry of candidates) {
        const values = new Set(facetsOf(entry).filter(fits).flatMap((facet) => valuesOf(facet, name)));
        for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
      }
      for (const option of [...select.options].slice(1)) option.text = `${option.value} (${grouped(counts.get(option.value) ?? 0)})`;
    }
  }

  function apply() {
    const said = [...wording].filter(([name]) => state.get(name)).map(([name, say]) => say(state.get(name)));
    $("score-value").value = $("score").valueAsNumber.toFixed(2);
    $("filtered").textContent = said.length ? `Filtered by: ${said.join("; ")}.` : "Not filtered.";
    $("clear").hidden = !said.length;
    countOptions();
    const passes = test();
    for (const listener of listeners) listener(passes);
  }

  function bindLayer(name, blank) {
    bind(name, $(`show-${name}`), blank);
    bind(name, $(`viewer-${name}`), blank);
    state.watch([name], () => document.body.classList.toggle(`no-${name}`, !$(`show-${name}`).checked));
  }

  wording.set("search", (text) => `the words ${text}`).set("score", (least) => `score from ${least}`);
  bind("search", $("search"));
  bind("score", $("score"), "0");
  bind("order", $("order"), REPORT.strongestFirst ? "score" : "source");
  bindLayer("heat", REPORT.outlines ? "0" : "1");
  bindLayer("boxes", "1");
  const selects = new Map([...new Set(CHANGES.flatMap(facetsOf).flatMap(Object.keys))].flatMap(facetSelect));
  const ends = ENTRIES.flatMap((entry) => entry.period ?? []).sort((a, b) => a - b);
  const times = ends.length ? [timeField("from", Math.floor(ends[0])), timeField("to", Math.ceil(ends.at(-1)))] : [];
  $("facets").prepend(...selects.values(), ...times);
  state.watch([...wording.keys(), "order"], apply);

  const cleared = Object.fromEntries([...wording.keys(), "show"].map((name) => [name, ""]));
  $("clear").onclick = () => {
    state.go(cleared);
    $("search").focus({ preventScroll: true });
  };

  // `cleared` is the change of state that lets every entry pass. A listener gets the test of an entry.
  return { cleared, onChange: (listener) => listeners.push(listener) };
})();
