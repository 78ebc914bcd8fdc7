// Shows a model whose audio and tiles are embedded as base64. Tiles are deflated; audio would not compress.

function showEmbedded(parent, model, files) {
  const decodeFile = (name) => Uint8Array.from(atob(files[name]), (character) => character.charCodeAt(0));
  const inflateBytes = (bytes) =>
    new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  const viewer = new Viewer({
    fetchAudio: async (track, chunk) => decodeFile(`${track}/${chunk}`).buffer,
    fetchTile: (track, subtrahend) => inflateBytes(decodeFile(`${track}-${subtrahend}`)),
    loadPlotly: async () => window.Plotly,
  });
  parent.replaceChildren(viewer.root);
  viewer.show(model);
}
