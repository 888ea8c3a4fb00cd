// Parts that the overviews share.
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
