// The listener's mix of one result: mute, solo, gain and merged tracks, and the turns that follow from them.

const MIN_OVERLAP_S = 0.1;

/** The intervals in which at least `minCount` of `intervals` are open. Each is [start, end]. */
function findCoveredIntervals(intervals, minCount) {
  const events = intervals.flatMap(([start, end]) => [
    [start, 1],
    [end, -1],
  ]);
  const covered = [];
  let openCount = 0;
  for (const [time, step] of events.sort((a, b) => a[0] - b[0] || b[1] - a[1])) {
    openCount += step;
    if (step > 0 && openCount === minCount) covered.push([time]);
    if (step < 0 && openCount === minCount - 1) covered.at(-1).push(time);
  }
  return covered;
}

class Mix {
  /** column: an output column of `model`. The settings are kept for the tab, so they survive a reload. */
  constructor(model, column) {
    // Track ids change with the session, and rows with the references. A peak identifies the audio itself.
    const getPeak = (r) => model.peaks[column.tracks[r]];
    const indices = [...model.rows.keys()].filter((r) => column.tracks[r]);
    const byPeak = indices.toSorted((a, b) => getPeak(a) - getPeak(b));
    this.storageKey = `bsscore-mix-${model.sampleCount}-${byPeak.map(getPeak)}`;
    // Per source: `lane` is the id of the source whose lane it plays in, which is its own unless merged.
    this.settings = this.#loadSettings() ?? byPeak.map((_, id) => ({ lane: id, gainDb: 0, muted: false, solo: false }));
    this.sources = indices.map((r) => ({
      ...model.rows[r],
      id: byPeak.indexOf(r),
      track: column.tracks[r],
      turns: column.turns[r],
      directions: column.directions?.[r],
    }));
    this.#buildLanes();
  }

  /** Change any of `gainDb`, `muted` and `solo`. */
  updateLane(lane, changes) {
    Object.assign(lane.settings, changes);
    this.#saveSettings();
  }

  /** Move the sources of `lane` into the lane of the source `targetId`. With null, give each its own again. */
  mergeLane(lane, targetId) {
    for (const { id } of lane.sources) this.settings[id].lane = targetId ?? id;
    this.#saveSettings();
    this.#buildLanes();
  }

  get audibleLanes() {
    const soloLanes = this.lanes.filter(({ settings }) => settings.solo);
    return soloLanes.length ? soloLanes : this.lanes.filter(({ settings }) => !settings.muted);
  }

  /** The linear gain of each audible track. */
  get gains() {
    const listGains = ({ sources, settings }) => sources.map(({ track }) => [track, 10 ** (settings.gainDb / 20)]);
    return Object.fromEntries(this.audibleLanes.flatMap(listGains));
  }

  #buildLanes() {
    this.lanes = this.sources
      .filter(({ id }) => this.settings[id].lane === id)
      .map((source) => {
        const sources = this.sources.filter(({ id }) => this.settings[id].lane === source.id);
        const turns = findCoveredIntervals(sources.flatMap((member) => member.turns), 1);
        return { ...source, sources, turns, settings: this.settings[source.id] };
      });
    const overlaps = findCoveredIntervals(this.lanes.flatMap((lane) => lane.turns), 2);
    this.overlaps = overlaps.filter(([start, end]) => end - start >= MIN_OVERLAP_S);
  }

  // A sandboxed frame, as in some notebooks, has no storage.
  #loadSettings() {
    try {
      return JSON.parse(sessionStorage.getItem(this.storageKey));
    } catch {
      return null;
    }
  }

  #saveSettings() {
    try {
      sessionStorage.setItem(this.storageKey, JSON.stringify(this.settings));
    } catch {}
  }
}
