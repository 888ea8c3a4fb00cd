const BINS = 20;
const MOST_FREQUENT = 6;

function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

const binned = (entries) => tally(entries.map(({ score }) => Math.min(BINS - 1, Math.floor(score * BINS))));

function scoreBars(counts, most, threshold) {
  const step = 1 / BINS;
  return [...counts].map(([bin, number]) => bar(
    (bin + 0.5) * step < threshold ? "unchanged" : "change", bin * step, 0.9 * step, number / most,
    `${grouped(number)} from ${(bin * step).toFixed(2)} to ${((bin + 1) * step).toFixed(2)}`,
  ));
}

// A pair counts once for each kind of change in it.
function frequentChanges(entries, state) {
  const labelsOf = (entry) => [...new Set(entry.comparisons?.[0]?.changes.map(({ label }) => label))];
  const labels = [...tally(entries.flatMap(labelsOf))].sort((a, b) => b[1] - a[1]).slice(0, MOST_FREQUENT);
  if (!labels.length) return [element("p", { className: "muted" }, "None.")];
  return labels.map(([label, number]) => element(
    "button", { className: "frequent", onclick: () => state.go({ search: `"${label}"`, show: "" }) },
    element("span", { className: "sentence" }, label),
    element("i", { style: `width:${percent(number / labels[0][1])}` }),
    element("span", {}, grouped(number)),
  ));
}

function drawOverview(data, { entries, threshold, state, onFilter }) {
  const scored = entries.filter((entry) => "score" in entry);
  if (!scored.length) return [];
  const all = binned(scored);
  const most = Math.max(...all.values());
  const whole = element("div", { className: "whole" }, ...scoreBars(all, most, threshold));
  const bars = element("div", { className: "bars" });
  const frequent = element("div");
  onFilter((passes) => {
    const matches = scored.filter(passes);
    bars.replaceChildren(whole, ...scoreBars(binned(matches), most, threshold));
    frequent.replaceChildren(...frequentChanges(matches, state));
  });
  return [
    element("div", {}, title("Pairs by score"), bars, axis([0, 0.25, 0.5, 0.75, 1].map((at) => [at, at]))),
    element("div", {}, title("Most frequent changes"), frequent),
  ];
}
