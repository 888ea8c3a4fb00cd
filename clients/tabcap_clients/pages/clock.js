// Times stay as the camera gave them, whatever the reader's time zone. A wall time is in milliseconds, for Date's UTC methods.
const CLOCK_START = REPORT.start ? Date.parse(`${REPORT.start}Z`) : 0;

// What the clock on the wall showed at that second of the footage.
function wallTime(at) {
  const [, ahead] = REPORT.offsets.findLast(([from]) => from <= at) ?? [0, 0];
  return CLOCK_START + 1000 * (at + ahead);
}

// The inverse. When summer time ends an hour comes twice, and `choose` takes one of its two seconds.
function secondsAt(wall, choose) {
  const plain = (wall - CLOCK_START) / 1000;
  const candidates = [plain, ...REPORT.offsets.map(([, ahead]) => plain - ahead)];
  const fitting = candidates.filter((at) => Math.abs(wallTime(at) - wall) < 1);
  return fitting.length ? choose(...fitting) : plain;
}
