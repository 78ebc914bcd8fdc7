// One result's sources over time: a lane of turns per source with its mixer controls, and the DOA plot.
// Everything is drawn once, in seconds. Zooming changes only the SVG view boxes, so an hour stays responsive.

const GAIN_RANGE_DB = [-24, 12];
const MIN_VIEW_S = 5;
const ZOOM_FACTOR = 3;
const SKIP_FORWARD_S = 0.05; // a turn that starts this close to the playhead is the current one
const SKIP_BACK_S = 0.7; // longer, so that repeated clicks go back during playback
const TICK_STEPS_S = [0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200];

class Lanes {
  /**
   * player: the Player whose selection this follows, and which plays the mix.
   * source.downloadFile(name, request) resolves once a download starts. Without it there are no downloads.
   */
  constructor(player, source) {
    Object.assign(this, { player, source, format: "wav", charts: [] });
    this.controls = createElement("div", { class: "bss-controls" });
    this.body = createElement("div", { class: "bss-lane-grid" });
    this.message = createElement("p", { class: "bss-hint", role: "status" });
    this.root = createElement(
      "div",
      { class: "bss-lanes", tabindex: -1, onkeydown: (event) => player.handleKey(event) },
      this.controls,
      this.body,
      this.message,
    );
  }

  /** Show `column` of `model` if it is a result, and otherwise keep the current result. */
  showColumn(model, column) {
    const outputs = model.columns.filter(({ isOutput }) => isOutput);
    column = [column, this.column, outputs[0]]
      .map((other) => outputs.find((output) => output === other) ?? outputs.find(({ label }) => label === other?.label))
      .find(Boolean);
    if (column === this.column) return;
    this.root.hidden = !column;
    const durationS = model.sampleCount / model.rate;
    if (durationS !== this.durationS) Object.assign(this, { durationS, view: [0, durationS] });
    Object.assign(this, { model, column, mix: column && new Mix(model, column) });
    if (column) this.#draw();
  }

  showPlayhead(seconds) {
    if (!this.column) return;
    const [start, spanS] = this.view;
    if (seconds < start || seconds > start + spanS) this.#setView(seconds - spanS / 10, spanS);
    const transform = `translateX(${(100 * (seconds - this.view[0])) / spanS}%)`;
    for (const { cursor } of this.charts) cursor.style.transform = transform;
    const isPlaying = this.player.isMixSelected && this.player.engine.playing;
    if (this.playButton.ariaPressed !== String(isPlaying)) this.playButton.ariaPressed = isPlaying;
  }

  /** Seek to the next (step 1) or previous (step -1) start of a "turn" of an audible lane, or of an "overlap". */
  skipTo(kind, step) {
    if (!this.column) return;
    const intervals = kind === "turn" ? this.mix.audibleLanes.flatMap(({ turns }) => turns) : this.mix.overlaps;
    const starts = intervals.map(([start]) => start).sort((a, b) => a - b);
    const nowS = this.#playheadS;
    const target =
      step > 0
        ? starts.find((start) => start > nowS + SKIP_FORWARD_S)
        : starts.findLast((start) => start < nowS - (this.player.engine.playing ? SKIP_BACK_S : SKIP_FORWARD_S));
    this.message.textContent = target === undefined ? `There is no ${step > 0 ? "later" : "earlier"} ${kind}.` : "";
    if (target !== undefined) this.#seek(target);
  }

  get #playheadS() {
    return this.player.engine.position / this.model.rate;
  }

  #seek(seconds) {
    this.player.timeline.seek(clamp(Math.round(seconds * this.model.rate), 0, this.model.sampleCount - 1));
  }

  #zoom(factor) {
    const spanS = Math.min(Math.max(this.view[1] * factor, MIN_VIEW_S), this.durationS);
    this.#setView(this.#playheadS - spanS / 2, spanS);
    this.showPlayhead(this.#playheadS);
  }

  #setView(start, spanS) {
    this.view = [(start = clamp(start, 0, this.durationS - spanS)), spanS];
    for (const { svg, top, height } of this.charts) svg.setAttribute("viewBox", `${start} ${top} ${spanS} ${height}`);
    const stepS = TICK_STEPS_S.find((step) => spanS / step <= 7) ?? spanS;
    const ticks = [];
    for (let time = Math.ceil(start / stepS) * stepS; time < start + 0.93 * spanS; time += stepS) {
      const style = `left: ${(100 * (time - start)) / spanS}%`;
      ticks.push(createElement("span", { style }, formatTime(time).replace(".0", "")));
    }
    this.axis.replaceChildren(...ticks);
  }

  #draw() {
    this.charts = [];
    this.axis = createElement("div", { class: "bss-axis" });
    this.#drawControls();
    const createNote = (text) => createElement("div", { class: "bss-row-header bss-corner" }, text);
    replaceContent(
      this.body,
      this.mix.lanes.map((lane) => this.#createLane(lane)),
      this.mix.lanes.length > 1 &&
        createElement(
          "div",
          { class: "bss-lane bss-overlaps" },
          createNote("Overlap"),
          this.#createIntervalChart(this.mix.overlaps, "overlaps"),
        ),
      this.column.directions &&
        createElement("div", { class: "bss-lane bss-directions" }, createNote("Direction"), this.#createDirectionChart()),
      createElement("div", { class: "bss-lane" }, this.axis),
    );
    this.#drawMixState();
    this.#setView(...this.view);
    this.showPlayhead(this.#playheadS);
  }

  #drawControls() {
    const outputs = this.model.columns.filter(({ isOutput }) => isOutput);
    const formatLabel = ({ label, stale }) => (stale ? `${label} (out of date)` : label);
    const labels = outputs.map((column, index) => [index, formatLabel(column)]);
    const selectColumn = (index) => this.player.selectColumn(outputs[index]);
    const createGroup = (name, ...buttons) => createElement("span", { class: "bss-group" }, name, buttons);
    const createSkipGroup = (name, kind) =>
      createGroup(
        name,
        createButton("‹", () => this.skipTo(kind, -1), { "aria-label": `Previous ${kind}` }),
        createButton("›", () => this.skipTo(kind, 1), { "aria-label": `Next ${kind}` }),
      );
    this.playButton = createToggle("Play remix", false, () => this.player.selectMix({ shouldToggle: true }));
    replaceContent(
      this.controls,
      createElement("strong", {}, "Turns and remix"),
      outputs.length > 1 && createSelect("Result to remix", labels, outputs.indexOf(this.column), selectColumn),
      this.playButton,
      createSkipGroup("Turn", "turn"),
      createSkipGroup("Overlap", "overlap"),
      createGroup(
        "Zoom",
        createButton("−", () => this.#zoom(ZOOM_FACTOR), { "aria-label": "Show more time" }),
        createButton("+", () => this.#zoom(1 / ZOOM_FACTOR), { "aria-label": "Show less time" }),
      ),
      this.source.downloadFile && this.#createExports(),
    );
  }

  #createLane(lane) {
    const { name, settings, sources } = lane;
    const update = (changes) => {
      this.mix.updateLane(lane, changes);
      this.#drawMixState();
      this.player.selectMix();
    };
    const createSwitch = (text, action, setting) =>
      createButton(text, () => update({ [setting]: !settings[setting] }), {
        "aria-label": `${action} ${name}`,
        "data-key": `${setting}-${lane.id}`,
      });
    const slider = createElement("input", {
      type: "range",
      min: GAIN_RANGE_DB[0],
      max: GAIN_RANGE_DB[1],
      value: settings.gainDb,
      "aria-label": `Gain of ${name}`,
      title: "Gain. Double-click to reset",
      oninput: () => update({ gainDb: slider.valueAsNumber }),
      ondblclick: () => update({ gainDb: (slider.valueAsNumber = 0) }),
    });
    lane.nodes = { mute: createSwitch("M", "Mute", "muted"), solo: createSwitch("S", "Solo", "solo") };
    lane.nodes.gain = createElement("output");
    const numbers = sources.map(({ row }) => row + 1).join("+");
    const gains = Object.fromEntries(sources.map(({ track }) => [track, 1]));
    const download = () => this.#download(`${numbers} ${lane.fileName}`, { format: this.format, gains });
    lane.nodes.root = createElement(
      "div",
      { class: "bss-lane", style: `--colour: ${lane.colour}`, role: "group", "aria-label": `Lane of ${name}` },
      createElement(
        "div",
        { class: "bss-row-header" },
        sources.map(({ row, colour }) => createElement("i", { style: `--colour: ${colour}` }, String(row + 1))),
        createElement("span", { title: name }, name),
      ),
      this.#createIntervalChart(lane.turns, "turns"),
      createElement(
        "div",
        { class: "bss-mixer" },
        lane.nodes.mute,
        lane.nodes.solo,
        slider,
        lane.nodes.gain,
        this.#createMergeSelect(lane),
        this.#createDownloadButton("", download, `Download ${name}`),
      ),
    );
    return lane.nodes.root;
  }

  #createMergeSelect(lane) {
    const options = this.mix.lanes.filter((other) => other !== lane).map(({ id, name }) => [id, `Merge into ${name}`]);
    if (lane.sources.length > 1) options.push(["split", "Split again"]);
    const merge = (value) => {
      this.mix.mergeLane(lane, value === "split" ? null : Number(value));
      this.#draw();
      this.player.selectMix();
    };
    return options.length > 0 && createSelect(`Merge ${lane.name}`, [["", "Merge", true], ...options], "", merge);
  }

  #drawMixState() {
    const audibleLanes = this.mix.audibleLanes;
    for (const lane of this.mix.lanes) {
      const { nodes, settings } = lane;
      [nodes.mute.ariaPressed, nodes.solo.ariaPressed] = [settings.muted, settings.solo];
      nodes.gain.textContent = `${settings.gainDb > 0 ? "+" : ""}${settings.gainDb} dB`;
      nodes.root.classList.toggle("bss-silent", !audibleLanes.includes(lane));
    }
  }

  /** A chart whose x axis is in seconds and whose y axis starts at `top`. A click on it seeks. */
  #createChart(label, top, height, paths, ...overlays) {
    const svg = createSvgElement("svg", { preserveAspectRatio: "none", role: "img", "aria-label": label }, paths);
    const cursor = createElement("div", { class: "bss-cursor" });
    const onclick = ({ clientX }) => {
      const box = svg.getBoundingClientRect();
      this.#seek(this.view[0] + (this.view[1] * (clientX - box.left)) / box.width);
    };
    this.charts.push({ svg, cursor, top, height });
    return createElement("div", { class: "bss-chart", onclick }, svg, overlays, cursor);
  }

  #createIntervalChart(intervals, noun) {
    const d = intervals.map(([start, end]) => `M${start} 0H${end}V1H${start}Z`).join("");
    return this.#createChart(`${noun}: ${intervals.length}`, 0, 1, createSvgElement("path", { d }));
  }

  #createDirectionChart() {
    const { directionHopS, directionRangeDeg } = this.column;
    const [low, high] = directionRangeDeg;
    // Zero-length segments with round caps are dots. A line would bridge pauses and the wrap at 360°.
    const createDots = ({ directions }, colour) => {
      const formatDot = (degrees, hop) => (degrees === null ? "" : `M${(hop + 0.5) * directionHopS} ${-degrees}h0`);
      return createSvgElement("path", { d: directions.map(formatDot).join(""), style: `--colour: ${colour}` });
    };
    const dots = this.mix.lanes.flatMap(({ sources, colour }) => sources.map((source) => createDots(source, colour)));
    const [top, height] = [-high - (high - low) / 10, 1.2 * (high - low)];
    const ticks = [low, (low + high) / 2, high].map((degrees) =>
      createElement("span", { style: `top: ${(100 * (-degrees - top)) / height}%` }, `${degrees}°`),
    );
    return this.#createChart("Direction of each source over time", top, height, dots, ticks);
  }

  #createExports() {
    const formats = this.source.audioFormats.map((name) => [name, name.toUpperCase()]);
    const downloadRemix = () => this.#download("remix", { format: this.format, gains: this.mix.gains });
    const downloadTurns = () => {
      const turns = this.mix.lanes.flatMap(({ row, turns }) => turns.map((turn) => [row, ...turn]));
      return this.#download("turns", { format: "rttm", turns });
    };
    return createElement(
      "span",
      { class: "bss-exports" },
      createSelect("Audio format", formats, this.format, (format) => (this.format = format)),
      this.#createDownloadButton("Remix", downloadRemix, "Download the remix"),
      this.#createDownloadButton("Turns as RTTM", downloadTurns, "Download the turns as RTTM"),
    );
  }

  #createDownloadButton(text, download, label) {
    const onclick = async () => {
      button.disabled = true;
      await download();
      button.disabled = false;
    };
    const button = createButton(text, onclick, { class: "bss-save", "aria-label": label });
    return Boolean(this.source.downloadFile) && button;
  }

  async #download(name, request) {
    this.message.textContent = "";
    try {
      await this.source.downloadFile(`${this.column.fileName} - ${name}.${request.format}`, request);
    } catch (error) {
      this.message.textContent = error.message;
    }
  }
}
