function drawOverview({ scores, labels }, report) {
  if (!scores.some(Boolean)) return [];
  const step = 1 / scores.length;
  const bars = scores.map((number, index) => number > 0 && bar(
    (index + 0.5) * step < report.threshold ? "unchanged" : "change", index * step, 0.9 * step, number / Math.max(1, ...scores),
    `${number.toLocaleString("en")} from ${(index * step).toFixed(2)} to ${((index + 1) * step).toFixed(2)}`,
  ));
  const frequent = labels.map(([label, number]) => element(
    "button", { className: "frequent", onclick: () => report.search(label) },
    element("span", { className: "sentence" }, label),
    element("i", { style: `width:${percent(number / labels[0][1])}` }),
    element("span", {}, number.toLocaleString("en")),
  ));
  return [
    element("div", {}, title("Pairs by score"), element("div", { className: "bars" }, ...bars), axis([0, 0.25, 0.5, 0.75, 1].map((at) => [at, at]))),
    element("div", {}, title("Most frequent changes"), ...frequent, !frequent.length && element("p", { className: "muted" }, "None.")),
  ];
}
