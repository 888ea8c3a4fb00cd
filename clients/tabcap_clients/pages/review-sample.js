const SIDES = ["before", "after"];
const CLOSE_ZOOM = 3;
let { labels, statement } = START;
let [index, isClose] = [Math.max(0, labels.indexOf(null)), false];

const pictureOf = (point, side) => pictureAt(`picture?index=${point}&side=${side}`, `${side} image`);

// Four ticks point at the middle pixel and leave it free.
function marker() {
  const middle = START.side / 2;
  const ticks = [[1, 0], [-1, 0], [0, 1], [0, -1]].map((way) => [1.5, 6].map((far) => way.map((step) => middle + step * far)));
  return sheet("marker", [START.side, START.side], stroked("", ticks));
}

function drawStatement() {
  const inHectares = statement.unit === "m2";
  const area = (value) => (inHectares ? value / 10000 : value).toLocaleString("en", { maximumFractionDigits: inHectares ? 2 : 0 });
  const share = (value) => (value === null ? "–" : `${Math.round(100 * value)}%`);
  const row = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const unit = inHectares ? "ha" : "pixels";
  $("statement").replaceChildren(
    element("h2", {}, "Every point is labelled. The statement is in accuracy.json"),
    element(
      "table", {}, row("th", "Class", `Mapped, ${unit}`, `Estimated, ${unit}`, "95% interval", "User's accuracy", "Producer's accuracy"),
      ...(statement.areas ?? []).map((one) => row(
        "td", one.class, area(one.mapped_area), area(one.area), one.interval_95.map(area).join(" to "), share(one.users_accuracy), share(one.producers_accuracy),
      )),
    ),
    ...statement.warnings.map((warning) => element("p", { className: "note sentence" }, warning)),
  );
}

function show() {
  $("progress").textContent = `${labels.filter(Boolean).length} of ${labels.length} labelled`;
  $("facts").textContent = `Point ${index + 1}`;
  $("zoom").ariaPressed = isClose;
  for (const button of document.querySelectorAll("[data-name]")) button.ariaPressed = button.dataset.name === labels[index];
  const zoom = isClose ? CLOSE_ZOOM : 1;
  const style = `aspect-ratio:1;width:${percent(zoom)};left:${percent((1 - zoom) / 2)};top:${percent((1 - zoom) / 2)}`;
  $("stage").replaceChildren(...SIDES.map((side) => cellOf(element(
    "figure", { className: "side" },
    element("div", { className: "frame", style }, pictureOf(index, side), marker()), element("figcaption", { className: "sentence" }, side),
  ), [1, 1])));
  if (index + 1 < labels.length) for (const side of SIDES) pictureOf(index + 1, side);
  $("statement").hidden = !statement;
  if (statement) drawStatement();
}

async function label(name) {
  await Promise.all(SIDES.map((side) => pictureOf(index, side).decode())); // no label for what was not seen
  ({ labels, statement } = await ask("label", { index, name }));
  complain(null);
  const open = [labels.indexOf(null, index), labels.indexOf(null), index];
  index = open.find((point) => point >= 0);
}

for (const button of document.querySelectorAll("[data-name]")) button.onclick = () => inTurn(() => label(button.dataset.name).then(show));
for (const [id, task] of Object.entries({
  previous: () => (index = Math.max(0, index - 1)),
  next: () => (index = Math.min(labels.length - 1, index + 1)),
  zoom: () => (isClose = !isClose),
})) $(id).onclick = () => inTurn(() => { task(); show(); });
show();
