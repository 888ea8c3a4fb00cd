// What the review page and the sample's page share: keys, requests in turn, and pictures that are loaded ahead.
const ask = (path, body = {}, query = {}) => post(path, body, { identity: START.identity, ...query });

function complain(message) {
  $("problem").textContent = message ?? "";
  $("problem").hidden = !message;
}

// A key presses the visible button that names it. Holding one down repeats only the arrows.
document.addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]") || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const button = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key.split(" ").includes(key) && one.offsetParent);
  if (!button || (event.repeat && !key.startsWith("Arrow"))) return;
  event.preventDefault();
  button.click();
});

// Tasks run one after another, so that quick keys each act on the thing that follows the last.
let lastTask = Promise.resolve();
function inTurn(task) {
  lastTask = lastTask.then(task).catch(({ message }) => complain(`${message[0].toUpperCase()}${message.slice(1)}.`));
}

const MOST_PICTURES = 16;
const loadedPictures = new Map();
function pictureAt(address, alt) {
  const image = loadedPictures.get(address) ?? element("img", { src: address, alt, draggable: false });
  loadedPictures.delete(address);
  loadedPictures.set(address, image);
  if (loadedPictures.size > MOST_PICTURES) loadedPictures.delete(loadedPictures.keys().next().value);
  return image;
}

function cellOf(figure, [width, height]) {
  figure.style.setProperty("--ratio", width / height);
  return element("div", { className: "cell" }, figure);
}
