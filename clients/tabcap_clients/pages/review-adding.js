// Painting over a place's pictures. The model's outline of what is painted follows each stroke.
function makePainter(place, figures, onChange) {
  const SIDES = ["before", "after"];
  const painted = SIDES.map(() => new Set());
  const layers = figures.map(() => ({ heat: element("canvas", { className: "heat" }), proposal: element("div", { className: "proposal" }) }));
  let [changes, erasing, asking, stale] = [[], false, false, false];

  const painting = () => ({ place: place.id, before: [...painted[0]], after: [...painted[1]] });

  function draw(problem = "") {
    layers.forEach(({ heat, proposal }, side) => {
      drawHeat(heat, Array.from({ length: place.grid ** 2 }, (_, patch) => (painted[side].has(patch) ? 0.3 : 0)), place.grid);
      proposal.replaceChildren(...drawChanges(changes, SIDES[side], place.comparison.size));
    });
    onChange(changes, problem);
  }

  // One request at a time, always for the latest painting.
  async function propose() {
    stale = true;
    if (asking) return;
    asking = true;
    while (stale) {
      stale = false;
      let problem = "";
      try {
        changes = painted.some(({ size }) => size) ? (await ask("outline", painting())).changes : [];
      } catch ({ message }) {
        [changes, problem] = [[], message];
      }
      if (!stale && figures[0].isConnected) draw(problem);
    }
    asking = false;
  }

  figures.forEach((figure, side) => {
    const sheet = patchSheet(place.grid, `the ${SIDES[side]} image`, (patches, first) => {
      if (first) erasing = painted[side].has(patches[0]);
      for (const patch of patches) painted[side][erasing ? "delete" : "add"](patch);
      changes = [];
      draw();
      propose();
    });
    figure.firstChild.append(layers[side].heat, layers[side].proposal, sheet);
  });
  draw();
  return { painting };
}
