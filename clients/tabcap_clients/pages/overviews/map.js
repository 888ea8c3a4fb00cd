const RANKS_SHOWN = 25; // the others show theirs when they are pointed at

const hectares = (squareMetres) =>
  squareMetres === null ? "" : (squareMetres / 1e4).toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

function totalsTable(totals) {
  const rows = new Map();
  for (const total of totals) {
    const key = JSON.stringify([total.category, total.event]);
    const sum = rows.get(key);
    rows.set(key, sum ? { ...sum, count: sum.count + total.count, area: sum.area === null ? null : sum.area + total.area } : total);
  }
  if (!rows.size) return element("p", { className: "muted" }, "No change.");
  const sorted = [...rows.values()].sort((a, b) => b.area - a.area || b.count - a.count);
  const add = (name) => sorted.reduce((sum, row) => sum + row[name], 0);
  const measured = sorted[0].area !== null;
  const line = (tag, ...cells) => element("tr", {}, ...cells.slice(0, measured ? 4 : 3).map((cell) => element(tag, {}, cell)));
  const named = ({ category, colour }) => element("span", { className: "dot", style: `--kind:${colour}` }, category ?? "not named");
  return element(
    "table", {},
    element("thead", {}, line("th", "Category", "Event", "Count", "Hectares")),
    element("tbody", {}, ...sorted.map((row) => line("td", named(row), row.event ?? "", row.count.toLocaleString("en"), hectares(row.area)))),
    element("tfoot", {}, line("td", "All", "", add("count").toLocaleString("en"), hectares(add("area")))),
  );
}

function scaleBar({ size, resolution }) {
  const most = (size[0] * resolution) / 4;
  const unit = 10 ** Math.floor(Math.log10(most));
  const metres = unit * [5, 2, 1].find((factor) => factor * unit <= most);
  const style = `width:${percent(metres / resolution / size[0])}`;
  return element("div", { className: "scale", style }, metres < 1000 ? `${metres} m` : `${metres / 1000} km`);
}

// The earlier date is left of the line. The line can be dragged, and a slider moves it from the keyboard.
function swipeFor(frame) {
  const slider = element("input", { id: "swipe", type: "range", max: 100, value: 50, ariaLabel: "Swipe between before and after" });
  const line = element("div", { className: "swipe-line" });
  slider.oninput = () => frame.style.setProperty("--swipe", `${slider.value}%`);
  line.onpointerdown = ({ pointerId }) => line.setPointerCapture(pointerId);
  line.onpointermove = ({ pointerId, clientX }) => {
    if (!line.hasPointerCapture(pointerId)) return;
    const { left, width } = frame.getBoundingClientRect();
    slider.value = (100 * (clientX - left)) / width;
    slider.oninput();
  };
  slider.oninput();
  return [slider, line];
}

function drawOverview(data, { entries, picture, mark, onFilter }) {
  const { size, dates } = data;
  const frame = element("figure", { className: "frame map", style: `aspect-ratio:${size[0]}/${size[1]}` });
  const images = ["after", "before"].map((side) => element("img", { className: side, alt: side }));
  const names = ["after", "before"].map((side) => element("figcaption", { className: side }));
  const drawing = svg("svg", { viewBox: `0 0 ${size[0]} ${size[1]}`, "aria-hidden": true });
  const [swipe, line] = swipeFor(frame);
  frame.append(...images, drawing);

  const dated = data.clouds.map((d, interval) => [interval, drawing.appendChild(svg("path", { d, class: "cloud" }))]);
  if (data.area) drawing.append(svg("path", { d: `M0 0H${size[0]}V${size[1]}H0Z${data.area}`, class: "outside" }));
  const totals = element("div", { className: "totals" });
  const period = element("output");
  // Its first stop is the whole period, and each of the others an interval.
  const slider = element("input", { id: "dates", type: "range", max: dates.length - 1, value: 0, ariaLabel: "Dates" });
  const show = (stop) => {
    const chosen = (interval) => !stop || interval === stop - 1;
    const [after, before] = stop ? [dates[stop], dates[stop - 1]] : [dates.at(-1), dates[0]];
    [after, before].forEach((date, index) => {
      images[index].src = picture(date.picture);
      names[index].textContent = date.label;
    });
    slider.value = stop;
    slider.ariaValueText = period.textContent = `${stop ? "" : "All dates: "}${before.label} to ${after.label}`;
    for (const [interval, node] of dated) node.classList.toggle("other-dates", !chosen(interval));
    totals.replaceChildren(totalsTable(data.totals.filter(({ interval }) => chosen(interval))));
  };
  slider.oninput = () => show(slider.valueAsNumber);

  // Small ones go last, so that a large one never covers them.
  const extent = ({ place: { box: [x0, y0, x1, y1] } }) => (x1 - x0) * (y1 - y0);
  const shapes = new Map();
  for (const entry of entries.filter(({ kind }) => kind !== "no_data").sort((a, b) => extent(b) - extent(a))) {
    const { box, interval, path, colour } = entry.place;
    const node = frame.appendChild(place(mark(entry), box, size));
    node.onfocus = () => node.matches(".other-dates") && show(interval + 1);
    dated.push([interval, node]);
    if (!path) continue;
    // An id holds its rank among all the changes, of which a very large report lists only a part.
    const rank = Number(entry.id.replace(/\D/g, ""));
    node.append(element("b", { className: entry.rank <= RANKS_SHOWN ? "" : "minor" }, rank));
    shapes.set(entry, drawing.appendChild(svg("path", { d: path, class: "shape", color: colour })));
    dated.push([interval, shapes.get(entry)]);
  }
  onFilter((passes) => shapes.forEach((shape, entry) => shape.classList.toggle("filtered", !passes(entry))));
  frame.append(line, ...names, data.resolution ? scaleBar(data) : "");
  show(0);

  const outlines = element("input", { type: "checkbox", checked: true, oninput: () => frame.classList.toggle("bare", !outlines.checked) });
  const keys = [
    data.clouds.some(Boolean) && legend("cloud", "Cloud or shadow: not seen"),
    data.gaps && legend("no_data", "No data (striped)"),
    entries.some(({ kind }) => kind === "error") && legend("error", "Failed"),
  ];
  return [element(
    "div", { className: "atlas" },
    element(
      "div", {}, title("By category"), totals,
      dates.length > 2 && element("div", { className: "dates" }, slider, period),
      element("div", { className: "keys" }, element("label", {}, outlines, "Show the changes"), ...keys),
    ),
    element("div", { className: "sheet", style: `width:min(100%,${(720 * size[0]) / size[1]}px)` }, frame, swipe),
  )];
}
