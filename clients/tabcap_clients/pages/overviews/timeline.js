const ROWS = ["At rest", "Gone", "Passed", "Change", "Camera", "Failed"];
const MOST_LANES = 8;
const BARS = 480;

// Every sample in order. An idle one has no pictures of its own, and shows those of the last one that has.
function allSamples(samples) {
  return samples.flatMap((sample) => [
    { at: sample.at, shown: sample },
    ...Array.from({ length: sample.idle ?? 0 }, (_, index) => (
      { at: sample.at + ((index + 1) * (sample.until - sample.at)) / sample.idle, shown: sample, idle: true })),
  ]);
}

function clockOf({ timed, start }) {
  // Times stay as the camera gave them, whatever the reader's time zone.
  const origin = start ? Date.parse(`${start}Z`) / 1000 : 0;
  const label = (at, part = [11, 19]) => {
    if (!timed) return `${Math.round(at)}`;
    const text = new Date(Math.round(1000 * (origin + at))).toISOString().replace("T", " ");
    return start ? text.slice(...part) : `${Math.floor(at / 3600)}${text.slice(13, 19)}`;
  };
  return { origin, label };
}

function ticksOf(data, begin, length) {
  const { origin, label } = clockOf(data);
  const steps = data.timed ? [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200] : [1, 2, 5, 10, 20, 50];
  const round = data.timed ? 86400 : 100;
  const step = steps.find((candidate) => length / candidate <= 10) ?? round * Math.ceil(length / round / 10);
  const ticks = [];
  for (let at = Math.ceil((origin + begin) / step) * step - origin; at <= begin + length; at += step) {
    ticks.push([(at - begin) / length, label(at, length > 86400 ? [5, 16] : undefined)]);
  }
  return ticks;
}

// Events that run at once go one below the other.
function lanesOf(entries, least) {
  const ends = [];
  const lanes = entries.map(({ period: [from, to] }) => {
    const free = ends.findIndex((end) => end <= from);
    const lane = free >= 0 ? free : ends.length < MOST_LANES ? ends.length : ends.indexOf(Math.min(...ends));
    ends[lane] = to + least;
    return lane;
  });
  return [lanes, ends.length];
}

function drawPlayer(data, samples, report, onMove) {
  const { label } = clockOf(data);
  const when = (sample) => (data.timed ? label(sample.at, [0, 19]) : `Sample ${Math.round(sample.at)}`);
  const [moment, said, parts, goingOn, views] = [
    element("h3", { id: "moment" }), element("p", { className: "sentence muted" }), element("ol", { className: "parts" }),
    element("div", { className: "going-on" }), element("div", { className: "views" }),
  ];
  const slider = element("input", { id: "sample", type: "range", max: samples.length - 1, value: 0, ariaLabel: "Step through every sample" });
  const step = (by, text, ariaLabel) => element("button", { ariaLabel, onclick: () => show(slider.valueAsNumber + by) }, text);

  function show(index, asked) {
    slider.value = index;
    const sample = samples[slider.valueAsNumber];
    const { shown, idle } = sample;
    const at = asked ?? sample.at;
    const running = report.entries.filter(({ period: [from, to] }) => from - 1e-3 <= sample.at && sample.at <= to + 1e-3);
    const hole = report.entries.find(({ kind, place, period: [from, to] }) => (place.gap || kind === "error") && from < at && at < to);
    const changes = idle || hole ? [] : shown.changes;
    slider.ariaValueText = moment.textContent = when(hole ? { at } : sample);
    said.textContent = hole?.title ?? shown.scene ?? (changes.length ? "" : idle ? `nothing new since ${when(shown)}` : "nothing new");
    parts.replaceChildren(...listChanges(changes));
    goingOn.replaceChildren(...(hole ? [] : running).slice(0, 12).map((entry) =>
      element("button", { className: `dot ${entry.kind}`, title: entry.id, onclick: () => report.reveal(entry, stepAt(entry, at)) }, entry.title)));
    const pictures = shown.pictures.map((number) => data.pictures[number]);
    views.replaceChildren(...(hole ? [] : report.frames({ pictures, size: data.size, changes, heat: [], areas: data.areas, labels: ["The settled scene", when(shown)] })));
    onMove(hole ? at : sample.at);
  }

  function goTo(at) {
    const later = samples.findIndex((sample) => sample.at >= at);
    const index = later < 0 ? samples.length - 1 : later - (later > 0 && at - samples[later - 1].at < samples[later].at - at);
    show(index, at);
  }

  slider.oninput = () => show(slider.valueAsNumber);
  const stepper = element("div", { className: "stepper" }, step(-1, "‹", "Previous sample"), slider, step(1, "›", "Next sample"));
  return [element("div", { className: "player" }, element("div", { className: "about" }, moment, stepper, said, parts, goingOn), views), goTo];
}

// Of a card's pictures, the one nearest to that time.
function stepAt(entry, at) {
  const offsets = (entry.comparisons ?? []).map(({ time }) => Math.abs(time - at));
  return offsets.length ? offsets.indexOf(Math.min(...offsets)) : undefined;
}

function drawOverview(data, report) {
  const samples = allSamples(data.samples);
  const begin = Math.min(data.span[0], ...report.entries.slice(0, 1).map(({ period }) => period[0]));
  const length = Math.max(data.span[1] - begin, 1e-3);
  const share = (at) => Math.min(1, Math.max(0, (at - begin) / length));
  const heads = [];
  const [player, goTo] = samples.length
    ? drawPlayer(data, samples, report, (at) => heads.forEach((head) => (head.style.left = percent(share(at)))))
    : [null, () => {}];

  function track(className, ...children) {
    heads.push(element("div", { className: "playhead" }));
    const node = element("div", { className: `track ${className}` }, ...children, heads.at(-1));
    node.onclick = ({ clientX }) => {
      const { left, width } = node.getBoundingClientRect();
      goTo(begin + ((clientX - left) / width) * length);
    };
    return node;
  }

  // The highest score in each stretch, so that a day's timeline still shows a one-second event.
  const bins = Math.min(BARS, Math.max(samples.length, 50));
  const peaks = new Map();
  for (const { at, score } of data.samples) {
    const bin = Math.min(bins - 1, Math.floor(share(at) * bins + 1e-6));
    if (score > (peaks.get(bin) ?? 0)) peaks.set(bin, score);
  }
  const grid = element("div", { className: "timeline" }, element("span", { className: "muted" }, "Activity"),
    track("bars", ...[...peaks].map(([bin, score]) => bar("", bin / bins, 0.8 / bins, score, ""))));

  for (const name of ROWS) {
    const entries = report.entries.filter(({ place }) => place.row === name);
    if (!entries.length) continue;
    const [lanes, count] = lanesOf(entries, length / 150);
    const height = count > 2 ? 9 : 18;
    const lane = track("lane");
    entries.forEach((entry, index) => {
      const [from, to] = entry.period.map(share);
      const node = report.mark(entry);
      node.classList.toggle("gap", Boolean(entry.place.gap));
      node.style.cssText = `left:min(${percent(from)},100% - 5px);width:${percent(to - from)};top:${lanes[index] * (height + 1)}px;height:${height}px`;
      // A pointer means a time, which the track takes from it. A key means the event, and leads to its card.
      const toCard = node.onclick;
      node.onclick = (click) => {
        if (click.detail) return;
        click.stopPropagation();
        goTo(entry.period[0]);
        toCard?.(click);
      };
      node.ondblclick = toCard;
      lane.append(node);
    });
    lane.style.height = `${count * (height + 1) - 1}px`;
    grid.append(element("span", { className: "muted" }, name), lane);
  }
  grid.append(element("span"), Object.assign(track("ticks", axis(ticksOf(data, begin, length))), { id: "ticks" }));
  goTo(data.samples.find(({ changes }) => changes.length)?.at ?? begin);
  return [title("Timeline", element("span", {}, "Click a time to see it")), grid, player];
}
