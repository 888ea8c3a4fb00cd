const title = (text, ...rest) => element("header", {}, element("h2", {}, text), ...rest);
const legend = (kind, text) => element("span", { className: `dot ${kind}` }, text);

function axis(ticks) {
  return element("div", { className: "axis" }, ...ticks.map(([share, text]) => {
    const className = share < 0.03 ? "first" : share > 0.97 ? "last" : "";
    return element("span", { className, style: `left:${percent(share)}` }, text);
  }));
}

function bar(kind, left, width, height, hint) {
  return element("i", { className: kind, title: hint, style: `left:${percent(left)};width:${percent(width)};height:${percent(height)}` });
}

// A button on the overview that leads to its entry, and fades when the filters hide the entry.
function mark(entry) {
  const node = element("button", { className: `mark ${entry.kind}`, title: `${entry.id}: ${entry.title}`, tabIndex: -1 });
  node.onclick = () => reveal(entry);
  (entry.marks ??= []).push(node);
  return node;
}

function batchOverview() {
  const { scores, captions } = OVERVIEW;
  const step = 1 / scores.length;
  const bars = scores.map((number, index) => number > 0 && bar(
    (index + 0.5) * step < THRESHOLD ? "unchanged" : "change", index * step, 0.9 * step, number / Math.max(1, ...scores),
    `${number.toLocaleString("en")} from ${(index * step).toFixed(2)} to ${((index + 1) * step).toFixed(2)}`,
  ));
  const frequent = captions.map(([caption, number]) => element(
    "button", { className: "frequent", onclick: () => search(caption) },
    element("span", { className: "sentence" }, caption),
    element("i", { style: `width:${percent(number / captions[0][1])}` }),
    element("span", {}, number.toLocaleString("en")),
  ));
  return [
    element("div", {}, title("Pairs by score"), element("div", { className: "bars" }, ...bars), axis([0, 0.25, 0.5, 0.75, 1].map((at) => [at, at]))),
    element("div", {}, title("Most frequent changes"), ...frequent, !frequent.length && element("p", { className: "muted" }, "None.")),
  ];
}

function mapOverview(entries) {
  const { size, resolution } = OVERVIEW;
  const maps = ["Before", "After"].map((label) => {
    const frame = element("figure", { className: "frame" }, element("img", { src: picture(OVERVIEW[label.toLowerCase()]), alt: label }));
    frame.style.cssText = `aspect-ratio:${size[0]}/${size[1]};width:min(100%,${(640 * size[0]) / size[1]}px)`;
    frame.append(element("figcaption", { style: "left:auto;right:6px" }, label));
    return frame;
  });
  // Small boxes go last, so that a large one never covers them.
  const area = ({ place: [x0, y0, x1, y1] }) => (x1 - x0) * (y1 - y0);
  for (const entry of entries.filter((entry) => entry.kind !== "no_data").sort((a, b) => area(b) - area(a))) {
    maps[1].append(place(mark(entry), entry.place, size));
  }
  if (resolution) {
    const most = (size[0] * resolution) / 4;
    const unit = 10 ** Math.floor(Math.log10(most));
    const metres = unit * [5, 2, 1].find((factor) => factor * unit <= most);
    const style = `width:${percent(metres / resolution / size[0])}`;
    maps[0].append(element("div", { className: "scale", style }, metres < 1000 ? `${metres} m` : `${metres / 1000} km`));
  }
  const has = (kind) => entries.some((entry) => entry.kind === kind);
  return [
    title("The scene", legend("change", "Change"), has("error") && legend("error", "Failed"), OVERVIEW.gaps && legend("no_data", "No data (striped)")),
    element("div", { className: "maps" }, element("div", {}, maps[0]), element("div", {}, maps[1])),
  ];
}

function timelineOverview(entries) {
  const { scores, timed, start } = OVERVIEW;
  const step = scores.length > 1 ? (scores.at(-1)[0] - scores[0][0]) / (scores.length - 1) : OVERVIEW.length / 50;
  const length = OVERVIEW.length + step;
  // Times stay as the camera gave them, whatever the reader's time zone.
  const origin = start ? Date.parse(`${start}Z`) / 1000 : 0;
  const label = (at) => {
    if (!timed) return at;
    const text = new Date(1000 * (origin + at)).toISOString();
    if (!start) return `${Math.floor(at / 3600)}${text.slice(13, 19)}`;
    return length > 86400 ? text.slice(5, 16).replace("T", " ") : text.slice(11, 19);
  };
  const steps = timed ? [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200] : [1, 2, 5, 10, 20, 50];
  const round = timed ? 86400 : 100;
  const gap = steps.find((candidate) => length / candidate <= 10) ?? round * Math.ceil(length / round / 10);
  const ticks = [];
  for (let at = Math.ceil(origin / gap) * gap - origin; at <= length; at += gap) ticks.push([at / length, label(at)]);

  const width = Math.min(step / length, 0.02);
  const bars = scores.map(([at, score]) => bar("", at / length, 0.8 * width, score, `${label(at)}: score ${score.toFixed(2)}`));
  const lane = element("div", { className: "lane" });
  for (const entry of entries) {
    const [from, to] = entry.place;
    lane.append(Object.assign(mark(entry), { style: `left:${percent(from / length)};width:${percent((to - from) / length + width)}` }));
  }
  const has = (kind) => entries.some((entry) => entry.kind === kind);
  return [
    title("Timeline", legend("no_data", "Score"), legend("change", "Event"), has("scene") && legend("scene", "Whole scene"), has("error") && legend("error", "Failed")),
    element("div", { className: "bars" }, ...bars), lane, axis(ticks),
  ];
}

const OVERVIEWS = { batch: batchOverview, map: mapOverview, timeline: timelineOverview };
