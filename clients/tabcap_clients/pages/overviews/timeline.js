function drawOverview(data, { entries, mark }) {
  const { scores, timed, start } = data;
  const step = scores.length > 1 ? (scores.at(-1)[0] - scores[0][0]) / (scores.length - 1) : data.length / 50;
  const length = data.length + step;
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
