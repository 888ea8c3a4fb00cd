// The model's patches over a picture, for the pointer or the keyboard. Put it in a `.frame`, and include painting.css.
// `onTouch(patches, first)` gets the numbers of the patches that a stroke has reached, and whether it has just begun.
function patchSheet(grid, pictureName, onTouch) {
  const cells = Array.from({ length: grid * grid }, (_, index) => element("i", { className: index ? "" : "current" }));
  const node = element("div", {
    className: "patches", tabIndex: 0, role: "application", style: `grid-template-columns:repeat(${grid},1fr)`,
    ariaLabel: `Patches of ${pictureName}: arrow keys move, Space uses the tool`,
  }, ...cells);
  let last = null; // the patch under a pressed pointer
  let current = 0; // the keyboard's patch

  function patchAt({ clientX, clientY }) {
    const { left, top, width, height } = node.getBoundingClientRect();
    const [column, row] = [(clientX - left) / width, (clientY - top) / height].map((share) => clamp(Math.floor(share * grid), 0, grid - 1));
    return row * grid + column;
  }

  // A quick hand skips patches between two pointer events.
  function line(from, to) {
    const down = Math.floor(to / grid) - Math.floor(from / grid);
    const across = (to % grid) - (from % grid);
    const steps = Math.max(Math.abs(down), Math.abs(across));
    return Array.from({ length: steps + 1 }, (_, at) => from + grid * Math.round((down * at) / steps) + Math.round((across * at) / steps));
  }

  node.onpointerdown = (event) => {
    if (event.button) return;
    node.setPointerCapture(event.pointerId);
    last = patchAt(event);
    onTouch([last], true);
  };
  node.onpointermove = (event) => {
    const patch = patchAt(event);
    if (last === null || patch === last) return;
    onTouch(line(last, patch), false);
    last = patch;
  };
  node.onlostpointercapture = () => { last = null; };
  node.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -grid, ArrowDown: grid, " ": 0 }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    cells[current].classList.remove("current");
    current = (current + step + cells.length) % cells.length;
    cells[current].classList.add("current");
    if (!step) onTouch([current], true);
  };
  return node;
}
