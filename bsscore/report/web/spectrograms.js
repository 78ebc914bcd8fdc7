// Plotly heatmaps on one dB scale, with one zoom and one crosshair. Labels are laid over the plot
// as plain text, because plotly would read user-supplied names as markup.

const RANGE_DB = 70;
const MIN_LOG_HZ = 50;
const MARGIN = { l: 44, r: 58, t: 2, b: 36 };
const GAP_PX = 5;
const MIN_PANEL_WIDTH = 105;
const TILE_COLUMNS = [160, 320, 640];
const TILE_CACHE_SIZE = 100;
const RETRY_MS = 3000;
const LOG_TICKS_HZ = [50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000];

class Spectrograms {
  constructor(source) {
    Object.assign(this, {
      source,
      tiles: new Map(),
      hiddenLabels: new Set(),
      logFrequency: false,
      showError: false,
      fullBand: false,
      playheadS: 0,
      drawId: 0,
      panels: [],
    });
    this.controls = createElement("div", { class: "bss-controls" });
    this.titles = createElement("div", { class: "bss-titles" });
    this.plot = createElement("div");
    this.overlay = createElement("div", { class: "bss-overlay" });
    this.hint = createElement("p", { class: "bss-hint" });
    const plotArea = createElement(
      "div",
      {
        class: "bss-plot-area",
        onpointermove: (event) => this.#updateCrosshair(event),
        onpointerleave: () => this.#updateCrosshair(),
      },
      this.plot,
      this.overlay,
    );
    this.scroller = createElement("div", { class: "bss-scroll" }, this.titles, plotArea);
    this.root = createElement("div", { class: "bss-spectrograms" }, this.controls, this.scroller, this.hint);
    new ResizeObserver(() => this.scroller.clientWidth !== this.drawnWidth && this.#redraw(400)).observe(this.scroller);
  }

  loadModel(model) {
    const signature = JSON.stringify([
      model.mixture,
      model.rows,
      model.columns.map(({ label, tracks }) => [label, tracks]),
    ]);
    if (signature === this.signature) return; // new scores do not change the spectrograms
    this.signature = signature;
    if (model.sampleCount !== this.model?.sampleCount || model.rate !== this.model.rate) this.view = null;
    this.model = model;
    this.references = model.columns.find((column) => column.isReference)?.tracks;
    this.showError &&= Boolean(this.references);
    this.#redraw(400); // debounced: audio loads first, and consecutive results cause one redraw
  }

  showPlayhead(seconds) {
    this.playheadS = seconds;
    if (!this.drawnView) return;
    const fraction = (seconds - this.drawnView.seconds[0]) / (this.drawnView.seconds[1] - this.drawnView.seconds[0]);
    for (const { playhead, width } of this.panels) {
      playhead.hidden = fraction <= 0 || fraction > 1;
      playhead.style.transform = `translateX(${fraction * width}px)`;
    }
  }

  get #fullView() {
    return { seconds: [0, this.model.sampleCount / this.model.rate], hertz: [0, this.model.rate / 2] };
  }

  get #currentView() {
    return this.view ?? { ...this.#fullView, ...(!this.fullBand && { hertz: [0, this.model.bandHz] }) };
  }

  #updateState(changes) {
    Object.assign(this, changes);
    this.#redraw();
  }

  #redraw(delayMs = 0) {
    if (!this.model) return;
    this.#drawControls();
    this.root.setAttribute("aria-busy", true);
    const drawId = ++this.drawId;
    const showFailure = () => {
      if (drawId !== this.drawId) return;
      this.hint.textContent = "The spectrograms could not be loaded. Check the connection.";
      this.#redraw(RETRY_MS);
    };
    setTimeout(() => {
      if (drawId !== this.drawId) return;
      if (this.scroller.clientWidth) this.#draw(drawId).catch(showFailure);
      else this.drawnWidth = 0; // detached or hidden: the ResizeObserver redraws once it is visible again
    }, delayMs);
  }

  #drawControls() {
    const createColumnToggler = (label) => () => {
      if (!this.hiddenLabels.delete(label)) this.hiddenLabels.add(label);
      this.#redraw();
    };
    const columns = this.#listColumns();
    replaceContent(
      this.controls,
      createElement("strong", {}, "Spectrograms"),
      createToggle("Log frequency", this.logFrequency, () => this.#updateState({ logFrequency: !this.logFrequency })),
      this.model.bandHz < this.model.rate / 2 &&
        createToggle("Full band", this.fullBand, () => this.#updateState({ fullBand: !this.fullBand, view: null })),
      this.references &&
        createToggle("Error against reference", this.showError, () =>
          this.#updateState({ showError: !this.showError }),
        ),
      createButton("Zoom in", () => this.#zoomAtPlayhead()),
      createButton("Reset zoom", () => this.#updateState({ view: null }), { disabled: !this.view }),
      columns.length > 2 &&
        createElement(
          "span",
          { class: "bss-chips", role: "group", "aria-label": "Columns to draw" },
          columns.map(({ label }, c) =>
            createToggle(label, !this.hiddenLabels.has(label), createColumnToggler(label), { "data-key": `chip-${c}` }),
          ),
        ),
    );
  }

  #listColumns() {
    const { mixture, rows, columns } = this.model;
    return [{ label: "Mixture", tracks: rows.map(() => mixture) }, ...columns];
  }

  #zoomAtPlayhead() {
    const { seconds, hertz } = this.#currentView;
    const span = (seconds[1] - seconds[0]) / 2;
    const start = clamp(this.playheadS - span / 2, seconds[0], seconds[1] - span);
    if (span > 0.05) this.#updateState({ view: { seconds: [start, start + span], hertz } });
  }

  #handleZoom(event, fromAxis) {
    const getRange = (axisName) => {
      const ends = [0, 1].map((end) =>
        Object.entries(event).find(([key]) => key[0] === axisName && key.endsWith(`range[${end}]`)),
      );
      return ends[0] && ends[1] && ends.map(([, value]) => value);
    };
    if (!getRange("x") && !getRange("y")) return;
    const clampRange = (ends, [low, high]) => ends.map((end) => clamp(end, low, high));
    const seconds = clampRange(getRange("x") ?? this.drawnView.seconds, this.#fullView.seconds);
    const hertz = clampRange(getRange("y")?.map(fromAxis) ?? this.drawnView.hertz, this.#fullView.hertz);
    this.#updateState(seconds[1] - seconds[0] > 0.02 && hertz[1] - hertz[0] > 10 ? { view: { seconds, hertz } } : {});
  }

  /** An LRU cache, so that returning to a view needs no request. */
  #getTile(track, subtrahend, seconds, columnCount) {
    const [start, stop] = seconds.map((time) => Math.round(time * this.model.rate));
    const key = [track, subtrahend, start, stop, columnCount].join();
    const tile =
      this.tiles.get(key) ?? this.source.fetchTile(track, subtrahend, start, stop, columnCount).then(decodeTile);
    this.tiles.delete(key);
    this.tiles.set(key, tile);
    if (this.tiles.size > TILE_CACHE_SIZE) this.tiles.delete(this.tiles.keys().next().value);
    tile.catch(() => this.tiles.delete(key));
    return tile;
  }

  async #draw(drawId) {
    const { rows, rate } = this.model;
    let columns = this.#listColumns().filter(({ label }) => !this.hiddenLabels.has(label));
    if (!columns.length) columns = this.#listColumns();
    this.drawnWidth = this.scroller.clientWidth;
    const width = Math.max(
      MIN_PANEL_WIDTH,
      Math.floor((this.drawnWidth - MARGIN.l - MARGIN.r + GAP_PX) / columns.length) - GAP_PX,
    );
    // Panels shrink with the number of sources, which reduces scrolling and drawing time.
    const height = Math.round(Math.min(clamp(width * 0.6, 130, 210), Math.max(80, 1100 / rows.length)));
    const { seconds, hertz } = this.#currentView;
    const [toAxis, fromAxis] = this.logFrequency
      ? [(hz) => Math.log2(Math.max(hz, MIN_LOG_HZ)), (y) => 2 ** y]
      : [(hz) => hz / 1000, (y) => y * 1000];
    const [bottom, top] = hertz.map(toAxis);
    const getFrequencyHz = (fraction) => fromAxis(bottom + fraction * (top - bottom));

    const density = clamp(devicePixelRatio, 1, 2);
    const pixels = { width: Math.round(width * density), height: Math.round(height * density) };
    // Quantised, so that adding a result column does not invalidate every cached tile.
    const tileColumns = TILE_COLUMNS.find((count) => count >= pixels.width) ?? TILE_COLUMNS.at(-1);
    const overview = this.#getTile(this.model.mixture, "", this.#fullView.seconds, TILE_COLUMNS[1]);
    // Each tile is rasterised as it arrives, while the server computes the next.
    const loadRaster = async (track, subtrahend) => {
      const [tile, { peakDb }] = await Promise.all([this.#getTile(track, subtrahend, seconds, tileColumns), overview]);
      return (
        drawId === this.drawId &&
        rasteriseTile(tile, { rate, timeRangeS: seconds, getFrequencyHz, ...pixels, zeroDb: peakDb })
      );
    };
    const panels = columns.flatMap((column, c) =>
      rows.flatMap((row, r) => {
        const [track, subtrahend] = [column.tracks[r], this.showError && !column.isReference ? this.references[r] : ""];
        return track && subtrahend != null
          ? { columnIndex: c, rowIndex: r, width, height, name: row.name, track, subtrahend }
          : [];
      }),
    );
    const rasters = panels.map(async (panel) => (panel.z = await loadRaster(panel.track, panel.subtrahend)));
    const [Plotly] = await Promise.all([this.source.loadPlotly(), ...rasters]);
    if (drawId !== this.drawId) return;

    const [dx, dy] = [(seconds[1] - seconds[0]) / pixels.width, (top - bottom) / pixels.height];
    const traces = panels.map((panel) => {
      const axes = {
        xaxis: `x${panel.columnIndex ? panel.columnIndex + 1 : ""}`,
        yaxis: `y${panel.rowIndex ? panel.rowIndex + 1 : ""}`,
      };
      const grid = { x0: seconds[0] + dx / 2, dx, y0: bottom + dy / 2, dy };
      return {
        type: "heatmap",
        z: panel.z,
        ...axes,
        ...grid,
        coloraxis: "coloraxis",
        zsmooth: "fast",
        hoverinfo: "skip",
      };
    });
    const layout = this.#buildLayout({
      columnCount: columns.length,
      rowCount: rows.length,
      width,
      height,
      x: seconds,
      y: [bottom, top],
    });
    await Plotly.react(this.plot, traces, layout, {
      displayModeBar: false,
      doubleClick: false,
      showTips: false,
      showAxisDragHandles: false,
    });
    this.plot.removeAllListeners("plotly_relayout");
    this.plot.on("plotly_relayout", (event) => this.#handleZoom(event, fromAxis));
    this.plot.ondblclick = () => this.#updateState({ view: null });
    Object.assign(this, { panels, drawnView: { seconds, hertz, getFrequencyHz } });
    this.#drawLabels(columns, width);
    if (drawId === this.drawId) this.root.setAttribute("aria-busy", false);
  }

  #buildLayout({ columnCount, rowCount, width, height, x, y }) {
    const [totalWidth, totalHeight] = [columnCount * (width + GAP_PX) - GAP_PX, rowCount * (height + GAP_PX) - GAP_PX];
    const colourBarSize = { lenmode: "pixels", len: Math.min(totalHeight, 640), y: 1, yanchor: "top" };
    const layout = {
      width: totalWidth + MARGIN.l + MARGIN.r,
      height: totalHeight + MARGIN.t + MARGIN.b,
      margin: { ...MARGIN, autoexpand: false },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family: getComputedStyle(this.root).fontFamily, size: 11 },
      hovermode: false,
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // on a touch screen, dragging must scroll
      coloraxis: {
        cmin: -RANGE_DB,
        cmax: 0,
        colorscale: this.model.colourScale,
        colorbar: {
          thickness: 10,
          outlinewidth: 0,
          x: 1,
          xpad: 6,
          ypad: 6,
          ticksuffix: " dB",
          tickfont: { size: 10 },
          ...colourBarSize,
        },
      },
    };
    const axis = {
      showgrid: false,
      zeroline: false,
      ticks: "outside",
      ticklen: 3,
      tickcolor: "gray",
      ticklabeloverflow: "hide past domain",
    };
    for (let c = 0; c < columnCount; c++) {
      const domain = [c * (width + GAP_PX), c * (width + GAP_PX) + width].map((pixel) => pixel / totalWidth);
      const title = { text: "Time (s)", standoff: 2, font: { size: 11 } };
      const placement = { domain, anchor: "free", position: 0, matches: c ? "x" : undefined };
      layout[`xaxis${c ? c + 1 : ""}`] = {
        ...axis,
        ...placement,
        range: [...x],
        title,
        nticks: Math.ceil(width / 40),
        tickangle: 0,
      };
    }
    const ticks = LOG_TICKS_HZ.filter((hz) => Math.log2(hz) >= y[0] && Math.log2(hz) <= y[1]);
    const hertz =
      ticks.length > 2 ? ticks : [0.1, 0.5, 0.9].map((fraction) => Math.round(2 ** (y[0] + fraction * (y[1] - y[0]))));
    const scale = this.logFrequency
      ? { tickvals: hertz.map(Math.log2), ticktext: hertz.map((hz) => String(hz / 1000)) }
      : { nticks: 5 };
    for (let r = 0; r < rowCount; r++) {
      const domain = [r * (height + GAP_PX) + height, r * (height + GAP_PX)].map((pixel) => 1 - pixel / totalHeight);
      const title = { text: "kHz", standoff: 4, font: { size: 11 } };
      const placement = { domain, anchor: "free", position: 0, matches: r ? "y" : undefined };
      layout[`yaxis${r ? r + 1 : ""}`] = { ...axis, ...placement, ...scale, range: [...y], title };
    }
    return layout;
  }

  #drawLabels(columns, width) {
    this.titles.style.cssText = `padding-left: ${MARGIN.l}px; gap: ${GAP_PX}px; grid-template-columns: repeat(${columns.length}, ${width}px)`;
    const formatTitle = (column) =>
      this.showError && !column.isReference ? `${column.label} − reference` : column.label;
    replaceContent(
      this.titles,
      columns.map((column) => createElement("div", { class: "bss-column-header" }, formatTitle(column))),
    );
    const isLabelledPanel = (panel) =>
      this.panels.find((other) => other.rowIndex === panel.rowIndex && other.columnIndex) === panel;
    const boxes = this.panels.map((panel) => {
      const [left, top] = [
        MARGIN.l + panel.columnIndex * (panel.width + GAP_PX),
        MARGIN.t + panel.rowIndex * (panel.height + GAP_PX),
      ];
      Object.assign(panel, {
        left,
        top,
        playhead: createElement("div", { class: "bss-playhead" }),
        value: createElement("output"),
      });
      const style = `left: ${left}px; top: ${top}px; width: ${panel.width}px; height: ${panel.height}px`;
      return createElement(
        "div",
        { class: "bss-panel", style },
        isLabelledPanel(panel) && createElement("span", {}, panel.name),
        panel.playhead,
        panel.value,
      );
    });
    replaceContent(this.overlay, boxes);
    this.showPlayhead(this.playheadS);
    this.#updateCrosshair();
  }

  #updateCrosshair(event) {
    const box = this.overlay.getBoundingClientRect();
    const getRelativePosition = (panel) => [
      (event.clientX - box.left - panel.left) / panel.width,
      (event.clientY - box.top - panel.top) / panel.height,
    ];
    const position =
      event &&
      this.panels.map(getRelativePosition).find((pair) => pair.every((fraction) => fraction >= 0 && fraction < 1));
    this.overlay.classList.toggle("bss-hovering", Boolean(position));
    if (!position) {
      this.hint.textContent =
        "Drag to zoom every panel, and point to read their levels. 0 dB is the peak level of the mixture.";
      return;
    }
    const [x, y] = position;
    const { seconds, getFrequencyHz } = this.drawnView;
    this.overlay.style.cssText = `--x: ${100 * x}%; --y: ${100 * y}%`;
    this.hint.textContent = `${(seconds[0] + x * (seconds[1] - seconds[0])).toFixed(2)} s, ${Math.round(getFrequencyHz(1 - y))} Hz`;
    for (const { z, value } of this.panels)
      value.textContent = `${z[z.length - 1 - Math.floor(y * z.length)][Math.floor(x * z[0].length)]} dB`;
  }
}
