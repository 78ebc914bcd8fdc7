// The mixture's envelope with the playhead and the loop region. Click to seek; drag to set the region.

const SEEK_S = 2;
const MIN_LOOP_S = 0.1;

function formatTime(seconds) {
  const tenths = Math.floor(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

class Timeline {
  constructor(engine) {
    this.engine = engine;
    this.envelopePath = createSvgElement("path");
    this.playhead = createElement("div", { class: "bss-playhead" });
    this.loopRegion = createElement("div", { class: "bss-loop-region" });
    this.root = createElement(
      "div",
      {
        class: "bss-timeline",
        role: "slider",
        tabindex: 0,
        "aria-label": "Playhead",
        "aria-valuemin": 0,
        onpointerdown: (event) => this.#startDrag(event),
        onpointermove: (event) => this.#updateDrag(event),
        onpointerup: (event) => this.#endDrag(event),
        onpointercancel: () => (this.dragStartX = null),
      },
      createSvgElement("svg", { viewBox: "0 -1 1 2", preserveAspectRatio: "none" }, this.envelopePath),
      this.loopRegion,
      this.playhead,
    );
  }

  /** envelope: heights from 0 to 1, evenly spaced over the recording. */
  setEnvelope(envelope) {
    const listPoints = (sign) =>
      envelope.map((height, i) => `${i / (envelope.length - 1)},${sign * (0.02 + 0.9 * height)}`);
    this.envelopePath.setAttribute("d", `M${[...listPoints(1), ...listPoints(-1).reverse()].join("L")}Z`);
    this.root.setAttribute("aria-valuemax", (this.engine.sampleCount / this.engine.rate).toFixed(1));
  }

  draw() {
    const { position, sampleCount, rate, region } = this.engine;
    this.playhead.style.left = `${(100 * position) / sampleCount}%`;
    this.root.setAttribute("aria-valuenow", (position / rate).toFixed(1));
    if (this.dragStartX == null) this.#drawLoopRegion(region);
  }

  seekBy(steps) {
    const { position, sampleCount, rate } = this.engine;
    this.seek(clamp(position + steps * SEEK_S * rate, 0, sampleCount - 1));
  }

  /** Seeking outside the loop region clears it. */
  seek(sampleIndex) {
    const { region, sampleCount } = this.engine;
    this.engine.updateState({
      pausedPosition: sampleIndex,
      region: sampleIndex >= region[0] && sampleIndex < region[1] ? region : [0, sampleCount],
    });
  }

  setLoopRegion(start, stop) {
    if (stop - start >= MIN_LOOP_S * this.engine.rate)
      this.engine.updateState({ pausedPosition: start, region: [start, stop], loop: true });
  }

  #drawLoopRegion([start, stop]) {
    const { sampleCount } = this.engine;
    this.loopRegion.hidden = stop - start === sampleCount;
    Object.assign(this.loopRegion.style, {
      left: `${(100 * start) / sampleCount}%`,
      width: `${(100 * (stop - start)) / sampleCount}%`,
    });
  }

  #getSampleIndex(x) {
    const box = this.root.getBoundingClientRect();
    return Math.round(clamp((x - box.left) / box.width, 0, 1) * (this.engine.sampleCount - 1));
  }

  #getDragRange(event) {
    return [this.#getSampleIndex(this.dragStartX), this.#getSampleIndex(event.clientX)].sort((a, b) => a - b);
  }

  #startDrag(event) {
    this.dragStartX = event.clientX;
    this.root.setPointerCapture(event.pointerId);
  }

  #updateDrag(event) {
    if (this.dragStartX != null) this.#drawLoopRegion(this.#getDragRange(event));
  }

  #endDrag(event) {
    if (this.dragStartX == null) return;
    const [dragged, range] = [Math.abs(event.clientX - this.dragStartX) > 5, this.#getDragRange(event)];
    this.dragStartX = null;
    if (dragged) this.setLoopRegion(...range);
    else this.seek(range[0]);
    this.draw();
  }
}
