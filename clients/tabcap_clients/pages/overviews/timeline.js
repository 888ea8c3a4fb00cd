const ROWS = ["At rest", "Gone", "Passed", "Change", "Camera", "Failed"];
const MOST_LANES = 8;
const BARS = 480;

const rounded = (at) => Math.round(1000 * at) / 1000;

// Every sample in order. An idle one shows what the one before it does.
function allSamples(samples) {
  return samples.flatMap((sample) => [
    { at: sample.at, shown: sample },
    ...Array.from({ length: sample.idle ?? 0 }, (_, index) => (
      { at: sample.at + ((index + 1) * (sample.until - sample.at)) / sample.idle, shown: sample, idle: true })),
  ]);
}

function clockOf({ timed, dated }, report) {
  const label = (at, part = [11, 19]) => {
    if (!timed) return `${Math.round(at)}`;
    const text = new Date(Math.round(report.wallTime(at))).toISOString().replace("T", " ");
    return dated ? text.slice(...part) : `${Math.floor(at / 3600)}${text.slice(13, 19)}`;
  };
  return { label, when: (at) => (timed ? label(at, [0, 19]) : `Sample ${Math.round(at)}`) };
}

function ticksOf(data, report, begin, length) {
  const { label } = clockOf(data, report);
  const steps = data.timed ? [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200] : [1, 2, 5, 10, 20, 50];
  const round = data.timed ? 86400 : 100;
  const step = steps.find((candidate) => length / candidate <= 10) ?? round * Math.ceil(length / round / 10);
  const origin = report.wallTime(begin) / 1000 - begin;
  const ticks = [];
  for (let at = Math.ceil((origin + begin) / step) * step - origin; at <= begin + length; at += step) {
    ticks.push([(at - begin) / length, label(at, length > 86400 ? [5, 16] : undefined)]);
  }
  return ticks;
}

// The highest score in each of BARS stretches, so that a day's timeline still shows a one-second event.
// Neighbours of one height are one bar: its start, its width and its height, as shares.
function barsOf(activity, share) {
  const peaks = new Array(BARS).fill(0);
  for (const [from, to, score] of activity) {
    const first = Math.min(BARS - 1, Math.floor(share(from) * BARS));
    const end = Math.max(first + 1, Math.ceil(share(to) * BARS));
    for (let bin = first; bin < end; bin++) peaks[bin] = Math.max(peaks[bin], score);
  }
  const bars = [];
  peaks.forEach((peak, bin) => {
    if (peak && peak === peaks[bin - 1]) bars.at(-1)[1] += 1 / BARS;
    else if (peak) bars.push([bin / BARS, 1 / BARS, peak]);
  });
  return bars;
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

// The player, and the function that shows a time in it and returns the time that is shown.
function drawPlayer(data, samples, report) {
  const { when } = clockOf(data, report);
  const [moment, said, parts, goingOn, views] = [
    element("h3", { id: "moment" }), element("p", { className: "sentence muted" }), element("ol", { className: "parts" }),
    element("div", { className: "going-on" }), element("div", { className: "views" }),
  ];
  const slider = element("input", { id: "sample", type: "range", max: samples.length - 1, value: 0, ariaLabel: "Step through every sample" });
  const enlarge = element("button", { className: "enlarge" }, "Enlarge");
  const stepTo = (index) => samples[index] && report.state.set({ at: rounded(samples[index].at) });
  const step = (by, text, ariaLabel) => element("button", { ariaLabel, onclick: () => stepTo(slider.valueAsNumber + by) }, text);
  slider.oninput = () => stepTo(slider.valueAsNumber);

  function nearest(at) {
    const later = samples.findIndex((sample) => sample.at >= at);
    if (later <= 0) return later < 0 ? samples.length - 1 : 0;
    return at - samples[later - 1].at < samples[later].at - at ? later - 1 : later;
  }

  function showPictures(shown, changes) {
    const pictures = shown?.pictures.map((number) => data.pictures[number]) ?? [];
    const labels = [shown?.before, when(shown?.taken ?? shown?.at ?? 0)];
    const comparison = { pictures, size: data.size, changes, heat: [], areas: data.areas, labels, caption: labels[1] };
    views.replaceChildren(...(pictures.length ? report.frames(comparison) : []));
    enlarge.hidden = !pictures.length;
    enlarge.onclick = views.onclick = pictures.length ? () => report.enlarge("Timeline", comparison) : null;
  }

  function words({ shown, idle }) {
    if (shown.scene && !("taken" in shown)) return shown.scene;
    if (!shown.pictures.length) return "no picture of this moment was kept";
    if (idle || "taken" in shown) return `as at ${when(shown.taken ?? shown.at)}`;
    return shown.changes.length ? "" : "nothing new";
  }

  function show(asked) {
    slider.value = nearest(asked);
    const sample = samples[slider.valueAsNumber];
    const hole = report.entries.find(({ kind, place, period: [from, to] }) => (place.gap || kind === "error") && from + 1e-3 < asked && asked < to - 1e-3);
    const running = report.entries.filter(({ period: [from, to] }) => !hole && from - 1e-3 <= sample.at && sample.at <= to + 1e-3);
    const changes = sample.idle || hole ? [] : sample.shown.changes;
    const at = hole ? asked : sample.at;
    slider.ariaValueText = moment.textContent = when(at);
    said.textContent = hole?.title ?? words(sample);
    parts.replaceChildren(...listChanges(changes));
    goingOn.replaceChildren(...running.slice(0, 12).map((entry) =>
      element("button", { className: `dot ${entry.kind}`, title: entry.id, onclick: () => report.reveal(entry, stepAt(entry, at)) }, entry.title)));
    showPictures(hole ? null : sample.shown, changes);
    return at;
  }

  const stepper = element("div", { className: "stepper" }, step(-1, "‹", "Previous sample"), slider, step(1, "›", "Next sample"));
  const about = element("div", { className: "about" }, moment, stepper, said, parts, goingOn, element("p", { className: "links" }, enlarge));
  return [element("div", { className: "player" }, about, views), show];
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
  const [player, show] = samples.length ? drawPlayer(data, samples, report) : [null, (at) => at];
  const goTo = (at) => report.state.set({ at: rounded(at) });

  function track(className, ...children) {
    heads.push(element("div", { className: "playhead" }));
    const node = element("div", { className: `track ${className}` }, ...children, heads.at(-1));
    node.onclick = ({ clientX }) => {
      const { left, width } = node.getBoundingClientRect();
      goTo(begin + ((clientX - left) / width) * length);
    };
    return node;
  }

  const bars = barsOf(data.activity, share).map((extent) => bar("", ...extent, ""));
  const grid = element("div", { className: "timeline" }, element("span", { className: "muted" }, "Activity"), track("bars", ...bars));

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
      node.addEventListener("pointed", () => goTo(entry.period[0]));
      lane.append(node);
    });
    lane.style.height = `${count * (height + 1) - 1}px`;
    grid.append(element("span", { className: "muted" }, name), lane);
  }
  grid.append(element("span"), Object.assign(track("ticks", axis(ticksOf(data, report, begin, length))), { id: "ticks" }));
  const opening = data.samples.find(({ changes }) => changes.length)?.at ?? begin;
  report.state.watch(["at"], () => {
    const asked = parseFloat(report.state.get("at"));
    const left = percent(share(show(Number.isFinite(asked) ? asked : opening)));
    for (const head of heads) head.style.left = left;
  });
  return [title("Timeline", element("span", {}, "Click a time to see it")), grid, player];
}
