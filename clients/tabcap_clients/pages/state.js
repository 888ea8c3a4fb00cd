// All that the reader has chosen, as named texts in the address. Controls change it, and every part of the page is
// drawn from it, so Back, a reload, a sent link and the printer all show the same thing.
const state = (() => {
  const PAUSE = 300; // milliseconds; browsers refuse the many changes of address that a dragged slider would make
  const read = () => new URLSearchParams(location.hash.slice(1));
  const watchers = [];
  let values = read();
  let timer = null;

  const address = () => location.href.split("#")[0] + (values.size ? `#${values}` : "");
  const get = (name) => values.get(name) ?? "";

  function flush() {
    clearTimeout(timer);
    timer = null;
    if (address() !== location.href) history.replaceState(null, "", address());
  }

  function amended(changes) {
    const next = new URLSearchParams(values);
    for (const [name, value] of Object.entries(changes)) {
      if (value === "") next.delete(name);
      else next.set(name, value);
    }
    return next;
  }

  function notify(earlier) {
    const differs = (name) => (earlier.get(name) ?? "") !== get(name);
    for (const [, listener] of watchers.filter(([names]) => names.some(differs))) listener();
  }

  function adopt(next) {
    const earlier = values;
    values = next;
    notify(earlier);
  }

  addEventListener("popstate", () => {
    clearTimeout(timer);
    timer = null;
    adopt(read());
  });
  // A link that is followed at once must not outrun the address.
  addEventListener("click", ({ target }) => target.closest("a[href]") && flush());

  return {
    get,
    // Changes this step of the history. An empty text removes a name.
    set(changes) {
      adopt(amended(changes));
      if (timer) return;
      flush();
      timer = setTimeout(flush, PAUSE);
    },
    // Starts a new step, from which Back returns. The browser notes the place on the page before anything is redrawn.
    go(changes) {
      flush();
      const earlier = values;
      values = amended(changes);
      if (address() !== location.href) history.pushState(null, "", address());
      notify(earlier);
    },
    // The listener is called at the start, and whenever one of these names changes.
    watch: (names, listener) => watchers.push([names, listener]),
    start: () => watchers.forEach(([, listener]) => listener()),
  };
})();
