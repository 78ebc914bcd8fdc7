// The player, the table and the spectrograms of one model (see bsscore/report/viewer_model.py).
// `source` loads the large data, from a server or from the page itself:
//   fetchAudio(track, chunk) and fetchTile(track, subtrahend, start, stop, columnCount) resolve to bytes,
//   and loadPlotly() to plotly.js. A server also has downloadFile(name, request) and audioFormats.

class Viewer {
  constructor(source) {
    this.spectrograms = new Spectrograms(source);
    this.table = createElement("div");
    this.player = new Player(source, {
      onFrame: (seconds) => this.spectrograms.showPlayhead(seconds),
      onBlind: () => (this.analysis.hidden = this.player.hidesNames),
    });
    // Hidden during a blind test, because turns, scores and spectrograms would bias the listener.
    this.analysis = createElement("div", {}, this.player.lanes.root, this.table, this.spectrograms.root);
    this.root = createElement("div", { class: "bss" }, this.player.root, this.analysis);
  }

  show(model, rename) {
    const json = JSON.stringify(model);
    this.player.rename = rename;
    if (json === this.shownJson) return this.player.engine.loadModel(model);
    this.shownJson = json;
    this.player.loadModel(model, rename);
    const wasUnfolded = this.table.querySelector("input")?.checked;
    this.table.innerHTML = model.tableHtml; // escaped by its template
    const checkbox = this.table.querySelector("input");
    if (checkbox) checkbox.checked = wasUnfolded ?? checkbox.checked;
    this.spectrograms.root.hidden = !model.colourScale;
    if (model.colourScale) this.spectrograms.loadModel(model);
  }
}
