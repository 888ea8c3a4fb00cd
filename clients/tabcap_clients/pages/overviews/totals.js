// The tables beside the map. They add up whatever passes the filters.
function areaText(area, inPixels) {
  if (inPixels) return `${grouped(Math.round(area))} pixels`;
  if (area < 1e4) return `${area.toLocaleString("en", { maximumFractionDigits: area < 1 ? 2 : 0 })} m²`;
  return `${(area / 1e4).toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })} ha`;
}

// A change that is too small to be listed is in a group, which has a count.
function addUp(changes) {
  const count = changes.reduce((total, { place }) => total + (place.count ?? 1), 0);
  const area = changes.reduce((total, { place }) => total + place.area, 0);
  return { count, area, first: changes[0] };
}

// `names` are the facets that part the rows, and `cells` gives a row's first cells from one of its changes.
function totalsTable(changes, names, cells, inPixels) {
  const groups = new Map();
  for (const change of changes) {
    const key = JSON.stringify(names.map((name) => change.facets[0][name]));
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(change);
  }
  const rows = [...groups.values()].map(addUp).sort((a, b) => b.area - a.area);
  const line = (tag, ...parts) => element("tr", {}, ...parts.map((part) => element(tag, {}, part)));
  const figures = ({ count, area }) => [grouped(count), areaText(area, inPixels)];
  return element(
    "table", {},
    element("thead", {}, line("th", ...names, "count", "area")),
    element("tbody", {}, ...rows.map((row) => line("td", ...cells(row.first), ...figures(row)))),
    element("tfoot", {}, line("td", ...names.map((_, index) => (index ? "" : "Total")), ...figures(addUp(changes)))),
  );
}

// What has gone is drawn dark with a pale edge, on the map and in this key alike.
const hasGone = (change) => change.facets[0].event === "disappeared";

function categoryCells(change) {
  const { category, event } = change.facets[0];
  const key = element("span", { className: hasGone(change) ? "dot gone" : "dot", style: `--kind:${change.place.colour}` }, category ?? "not named");
  return [key, event ?? ""];
}

function drawTotals(changes, passes, inPixels) {
  const matches = changes.filter(passes);
  const part = matches.length < changes.length && element("span", {}, `${grouped(addUp(matches).count)} of ${grouped(addUp(changes).count)} changes match`);
  const heading = title("By category", part);
  if (!matches.length) return [heading, element("p", { className: "muted" }, changes.length ? "Nothing matches the filters." : "No change.")];
  const tables = [heading, totalsTable(matches, ["category", "event"], categoryCells, inPixels)];
  if (changes.some(({ facets }) => facets[0].district)) {
    const table = totalsTable(matches, ["district"], ({ facets }) => [facets[0].district], inPixels);
    tables.push(title("By district"), element("div", { className: "districts" }, table));
  }
  return tables;
}
