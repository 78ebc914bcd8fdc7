// A tile is a time range of one spectrogram, as bsscore/report/tracks.py encodes it.

function decodeTile(buffer) {
  const [start, stop, columnCount, binCount, peakDb] = new Int32Array(buffer, 0, 5);
  return { start, stop, columnCount, binCount, peakDb, attenuationDb: new Uint8Array(buffer, 20) };
}

/** For each of `count` cells between `getEdge(0)` and `getEdge(1)`, the first and last index that it covers. */
function computeIndexRanges(count, getEdge, size) {
  return Array.from({ length: count }, (_, i) => {
    const first = clamp(Math.round(getEdge(i / count)), 0, size - 1);
    return [first, clamp(Math.round(getEdge((i + 1) / count)) - 1, first, size - 1)];
  });
}

/** The tile in dB above `zeroDb`, as `height` rows of `width`: the maximum within each pixel. */
function rasteriseTile(tile, { rate, timeRangeS, getFrequencyHz, width, height, zeroDb }) {
  const { start, stop, columnCount, binCount, peakDb, attenuationDb } = tile;
  const getColumn = (fraction) =>
    (((timeRangeS[0] + fraction * (timeRangeS[1] - timeRangeS[0])) * rate - start) / (stop - start)) * columnCount;
  const columnRanges = computeIndexRanges(width, getColumn, columnCount);
  const binRanges = computeIndexRanges(
    height,
    (fraction) => ((2 * getFrequencyHz(fraction)) / rate) * (binCount - 1) + 0.5,
    binCount,
  );
  const [firstBins, lastBins] = [0, 1].map((end) => Int32Array.from(binRanges, (range) => range[end]));
  const rows = binRanges.map(() => new Float32Array(width));
  columnRanges.forEach(([first, last], x) => {
    for (let y = 0; y < height; y++) {
      let minAttenuationDb = 255;
      for (let t = first; t <= last; t++) {
        for (let i = t * binCount + firstBins[y], end = t * binCount + lastBins[y]; i <= end; i++)
          minAttenuationDb = Math.min(minAttenuationDb, attenuationDb[i]);
      }
      rows[y][x] = peakDb - minAttenuationDb - zeroDb;
    }
  });
  return rows;
}
