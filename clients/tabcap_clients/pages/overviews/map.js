function drawOverview(data, { entries, picture, mark }) {
  const { size, resolution } = data;
  const maps = ["Before", "After"].map((label) => {
    const frame = element("figure", { className: "frame" }, element("img", { src: picture(data[label.toLowerCase()]), alt: label }));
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
    title("The scene", legend("change", "Change"), has("error") && legend("error", "Failed"), data.gaps && legend("no_data", "No data (striped)")),
    element("div", { className: "maps" }, element("div", {}, maps[0]), element("div", {}, maps[1])),
  ];
}
