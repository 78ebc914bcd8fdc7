// Mounts the viewer as a Streamlit component that fetches from ui/server/routes.py.

const MAX_TILES = 10; // per request

function createServerSource({ baseUrl, plotlyUrl, audioFormats }) {
  const fetchBytes = async (path) => {
    const response = await fetch(`${baseUrl}/${path}`);
    if (!response.ok) throw new Error(`${response.status} for ${path}`);
    return response.arrayBuffer();
  };
  // A request costs more than a tile, so concurrent tiles of the same range are batched.
  let batch;
  const fetchTile = async (track, subtrahend, ...extent) => {
    const path = `tiles/${extent.join("/")}`;
    if (batch?.path !== path || batch.tileIds.length === MAX_TILES) {
      const newBatch = (batch = { path, tileIds: [] });
      newBatch.bytes = Promise.resolve().then(() => {
        batch = null;
        return fetchBytes(`${path}?tracks=${newBatch.tileIds}`);
      });
    }
    const { tileIds, bytes } = batch;
    const index = tileIds.push(`${track}-${subtrahend}`) - 1;
    const buffer = await bytes;
    const tileBytes = buffer.byteLength / tileIds.length;
    return buffer.slice(index * tileBytes, (index + 1) * tileBytes);
  };
  // A browser remembers a failed import, so each retry has a new URL.
  let failureCount = 0;
  const loadPlotly = async () => {
    try {
      return (await import(new URL(plotlyUrl + (failureCount ? `?retry=${failureCount}` : ""), location))).default;
    } catch (error) {
      failureCount++;
      throw error;
    }
  };
  return {
    fetchAudio: (track, index) => fetchBytes(`audio/${track}/${index}`),
    fetchTile,
    loadPlotly,
    audioFormats,
  };
}

export default function ({ parentElement, data, setTriggerValue }) {
  // A viewer outlives its page, so the loop, the zoom and a blind test persist across navigation.
  const viewers = (window.bsscoreViewers ??= {});
  const viewer = (viewers[data.key] ??= new Viewer(createServerSource(data)));
  if (viewer.root.parentNode !== parentElement) parentElement.append(viewer.root);
  viewer.player.source.downloadFile = (name, request) => requestDownload(data.download, name, request);
  viewer.show(data.model, data.canRename ? (row, name) => setTriggerValue("renamed", { row, name }) : null);
  return () => setTimeout(() => viewer.root.isConnected || viewer.player.engine.close(), 100);
}
