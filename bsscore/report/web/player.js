// The player: a grid of tracks with one playhead, a column per method and a row per source.

/** The list of keyboard shortcuts. Only a comparison has a mixture. */
function createShortcutHelp(hasMixture) {
  const help = [
    [["Space"], "play"],
    [["Arrows", "1–9"], "switch"],
    hasMixture && [["M"], "mixture"],
    [[",", "."], "seek"],
    hasMixture && [["N", "P"], "next or previous turn"],
    hasMixture && [["O"], "next overlap"],
    [["L"], "loop"],
    [["[", "]"], "loop region, or drag on the waveform"],
  ];
  return help.filter(Boolean).map(([keys, action]) =>
    createElement(
      "span",
      {},
      keys.map((key) => createElement("kbd", {}, key)),
      action,
    ),
  );
}

class Player {
  /** onFrame(seconds) is called for each animation frame; onBlind() when `hidesNames` may have changed. */
  constructor(source, { onFrame, onBlind }) {
    Object.assign(this, { source, onFrame, onBlind, row: 0, column: null, isMixtureSelected: true });
    this.engine = new AudioEngine(
      (track, index) => source.fetchAudio(track, index),
      () => this.#drawState(),
    );
    this.timeline = new Timeline(this.engine);
    this.lanes = new Lanes(this, source);
    this.playButton = createElement("button", {
      type: "button",
      class: "bss-play",
      onclick: () => this.#togglePlayback(),
    });
    this.time = createElement("span", { class: "bss-time" });
    this.toggles = createElement("span", { class: "bss-toggles" });
    this.grid = createElement("div", { class: "bss-grid", role: "group", "aria-label": "Tracks" });
    this.hint = createElement("p", { class: "bss-hint" });
    this.shortcutHelp = createElement("p", { class: "bss-hint bss-shortcuts" });
    this.root = createElement(
      "div",
      { class: "bss-player", tabindex: -1, onkeydown: (event) => this.handleKey(event) },
      createElement("div", { class: "bss-transport" }, this.playButton, this.timeline.root, this.time, this.toggles),
      createElement("div", { class: "bss-scroll" }, this.grid),
      this.hint,
      this.shortcutHelp,
    );
  }

  get hidesNames() {
    return Boolean(this.blindTest && !this.blindTest.revealed);
  }

  /** rename(row, name) is null if the names are read-only. */
  loadModel(model, rename) {
    Object.assign(this, { model, rename });
    if (this.blindTest && !this.blindTest.matchesColumns(model.columns))
      this.blindTest = this.hidesNames ? new BlindTest(model.columns) : null;
    this.engine.loadModel(model);
    this.timeline.setEnvelope(model.envelope);
    replaceContent(this.shortcutHelp, createShortcutHelp(model.mixture));
    this.#drawGrid();
  }

  /** Show the result `column` in the lanes. If an output or the remix is selected, it changes to that result's. */
  selectColumn(column) {
    this.column = this.columns.findIndex(({ tracks }) => tracks === column.tracks);
    if (!column.tracks[this.row]) this.row = column.tracks.findIndex(Boolean);
    this.#applySelection();
  }

  /** Select the lanes' remix. shouldToggle: also start it, or pause it if it is playing. */
  selectMix({ shouldToggle = false } = {}) {
    const wasSelected = this.isMixSelected;
    this.isMixSelected = true;
    this.#applySelection();
    if (shouldToggle) this.#playSelection(wasSelected);
  }

  #applySelection() {
    const column = this.columns[this.column];
    this.lanes.showColumn(this.model, this.model.columns.find(({ tracks }) => tracks === column.tracks));
    this.isMixSelected &&= Boolean(this.lanes.mix) && !this.hidesNames;
    if (this.isMixSelected) this.engine.selectMix(this.lanes.mix.gains);
    else this.engine.selectTrack(this.isMixtureSelected ? this.model.mixture : column.tracks[this.row]);
  }

  #playSelection(wasSelected) {
    if (wasSelected) this.#togglePlayback();
    else this.engine.play();
  }

  #drawGrid() {
    const { model, blindTest } = this;
    const selectedLabel = this.columns?.[this.column]?.label;
    this.columns = blindTest ? blindTest.anonymiseColumns(model.columns) : model.columns;
    // A new result may shift the index of the selected column.
    const newIndex = this.columns.findIndex(({ label }) => label === selectedLabel);
    if (newIndex >= 0 && this.columns[this.column]?.label !== selectedLabel) this.column = newIndex;
    this.row = Math.min(this.row, model.rows.length - 1);
    if (!this.columns[this.column]?.tracks[this.row]) {
      this.column = Math.max(
        0,
        this.columns.findIndex((column) => column.tracks[this.row]),
      );
      this.isMixtureSelected = true;
    }
    this.isMixtureSelected &&= Boolean(model.mixture);
    this.grid.style.setProperty("--columns", this.columns.length);
    this.grid.classList.toggle("bss-single-row", !model.mixture);
    const createHeading = (column) =>
      createElement(
        "div",
        { class: "bss-column-header", title: column.detail },
        column.label,
        column.stale && createElement("em", {}, "out of date"),
      );
    replaceContent(
      this.grid,
      model.mixture && [
        createElement("div", { class: "bss-row-header" }),
        this.#createCell("mixture", model.mixture, "Mixture", "Mixture", () =>
          this.#selectCell({ isMixtureSelected: true }, true),
        ),
        createElement(
          "div",
          { class: "bss-row-header bss-corner" },
          this.columns.some(({ captions }) => captions.some(Boolean)) &&
            (this.columns.some(({ isReference }) => isReference) ? "SDR improvement" : "Estimated SDR"),
        ),
        this.columns.map(createHeading),
      ],
      model.rows.map((row, r) => [
        model.mixture && this.#createRowHeader(row),
        this.columns.map((column, c) => {
          if (!column.tracks[r])
            return createElement("div", { class: "bss-empty-cell", title: "No output for this source" }, "–");
          const selectCell = () => this.#selectCell({ row: r, column: c, isMixtureSelected: false }, true);
          const text = model.mixture ? (column.captions[r] ?? "") : column.label;
          return this.#createCell(
            `${r}-${c}`,
            column.tracks[r],
            text,
            `${column.label}, ${row.name}`,
            selectCell,
            row.colour,
          );
        }),
      ]),
      blindTest && [
        createElement("div", { class: "bss-row-header" }, "Your rank"),
        this.columns.map((column) =>
          column.isOutput ? blindTest.createRankSelect(column, () => this.#drawGrid()) : createElement("div"),
        ),
      ],
    );
    this.#applySelection();
    this.#drawToggles();
    this.onBlind();
  }

  #createCell(key, track, text, label, onclick, colour) {
    const attributes = { type: "button", class: "bss-cell", "data-key": key, "data-track": track, "aria-label": label };
    return createElement("button", { ...attributes, style: colour && `--colour: ${colour}`, onclick }, text);
  }

  #createRowHeader({ name, colour, row }) {
    const onchange = ({ target }) => this.rename(row, target.value);
    const field = {
      value: name,
      maxlength: 60,
      "aria-label": `Name of source ${row + 1}`,
      title: "Rename",
      "data-key": `name-${row}`,
    };
    return createElement(
      "div",
      { class: "bss-row-header", style: `--colour: ${colour}` },
      createElement("i", {}, String(row + 1)),
      this.rename ? createElement("input", { ...field, onchange }) : createElement("span", { title: name }, name),
    );
  }

  #drawToggles() {
    const { engine, blindTest, model } = this;
    const setBlindTest = (newTest) => {
      // Select the mixture; otherwise the playing track would reveal its new letter.
      Object.assign(this, { blindTest: newTest, isMixtureSelected: true });
      this.#drawGrid();
    };
    const revealNames = () => {
      blindTest.revealed = true;
      this.#drawGrid();
    };
    replaceContent(
      this.toggles,
      createToggle("Loop", engine.loop, () => this.#toggleLoop()),
      (blindTest || model.columns.filter((column) => column.isOutput).length > 1) &&
        createToggle("Blind test", Boolean(blindTest), () =>
          setBlindTest(blindTest ? null : new BlindTest(model.columns)),
        ),
      this.hidesNames && createButton("Reveal", revealNames, { disabled: !blindTest.isComplete }),
    );
  }

  #drawState() {
    const { engine } = this;
    const selected = this.isMixtureSelected ? "mixture" : `${this.row}-${this.column}`;
    for (const cell of this.grid.querySelectorAll(".bss-cell")) {
      cell.setAttribute("aria-pressed", cell.dataset.key === selected && !this.isMixSelected);
      cell.setAttribute("aria-busy", !engine.isBuffered(cell.dataset.track));
      cell.tabIndex = cell.dataset.key === selected ? 0 : -1;
    }
    this.root.classList.toggle("bss-playing", engine.playing);
    this.playButton.setAttribute("aria-label", engine.playing ? "Pause" : "Play");
    if (engine.failed)
      this.hint.textContent = "The audio could not be loaded. Check the connection, or reload the page.";
    else if (this.hidesNames)
      this.hint.textContent = "The names are hidden and shuffled. Rank every column, then press Reveal.";
    this.shortcutHelp.hidden = Boolean(engine.failed) || this.hidesNames;
    this.hint.hidden = !this.shortcutHelp.hidden;
    this.#drawFrame();
  }

  #drawFrame() {
    const { position, sampleCount, rate, playing } = this.engine;
    this.timeline.draw();
    this.time.textContent = `${formatTime(position / rate)} / ${formatTime(sampleCount / rate)}`;
    this.lanes.showPlayhead(position / rate);
    this.onFrame(position / rate);
    cancelAnimationFrame(this.animationFrameId);
    if (playing) this.animationFrameId = requestAnimationFrame(() => this.#drawFrame());
  }

  #selectCell(selection, shouldPlay = false) {
    const previousTrack = !this.isMixSelected && Object.keys(this.engine.gains)[0];
    Object.assign(this, selection, { isMixSelected: false });
    this.#applySelection();
    this.grid.querySelector('.bss-cell[aria-pressed="true"]').focus();
    if (shouldPlay) this.#playSelection(previousTrack in this.engine.gains);
  }

  /** Move to the next cell that has a track. */
  #moveSelection(rowStep, columnStep) {
    if (this.isMixtureSelected) return rowStep >= 0 && this.#selectCell({ isMixtureSelected: false });
    let [row, column] = [this.row + rowStep, this.column + columnStep];
    for (; this.columns[column] && this.model.rows[row]; row += rowStep, column += columnStep) {
      if (this.columns[column].tracks[row]) return this.#selectCell({ row, column });
    }
    if (row < 0 && this.model.mixture) this.#selectCell({ isMixtureSelected: true });
  }

  #togglePlayback() {
    if (this.engine.playing) this.engine.pause();
    else this.engine.play();
  }

  #toggleLoop() {
    const { loop, sampleCount } = this.engine;
    this.engine.updateState({ loop: !loop, region: [0, sampleCount] });
    this.#drawToggles();
  }

  handleKey(event) {
    const { target, key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select")) return;
    if (key === " " && target.matches("button:not(.bss-cell, .bss-play)")) return;
    const { engine, timeline } = this;
    const createHorizontalAction = (step) => () =>
      target === timeline.root ? timeline.seekBy(step) : this.#moveSelection(0, step);
    const actions = {
      " ": () => this.#togglePlayback(),
      ArrowLeft: createHorizontalAction(-1),
      ArrowRight: createHorizontalAction(1),
      ArrowUp: () => this.#moveSelection(-1, 0),
      ArrowDown: () => this.#moveSelection(1, 0),
      Home: () => timeline.seek(engine.region[0]),
      ",": () => timeline.seekBy(-1),
      ".": () => timeline.seekBy(1),
      "[": () => timeline.setLoopRegion(engine.position, engine.region[1]),
      "]": () => timeline.setLoopRegion(engine.region[0], engine.position),
      n: () => this.lanes.skipTo("turn", 1),
      p: () => this.lanes.skipTo("turn", -1),
      o: () => this.lanes.skipTo("overlap", 1),
      l: () => this.#toggleLoop(),
      m: () => this.model.mixture && this.#selectCell({ isMixtureSelected: !this.isMixtureSelected }),
    };
    this.columns.slice(0, 9).forEach((column, c) => {
      actions[c + 1] = () => column.tracks[this.row] && this.#selectCell({ column: c, isMixtureSelected: false });
    });
    const action = actions[key.length === 1 ? key.toLowerCase() : key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation(); // notebooks and Streamlit have shortcuts of their own
    action();
  }
}
