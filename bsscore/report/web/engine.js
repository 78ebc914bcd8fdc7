// One playhead for any number of tracks. Audio arrives in chunks, so a long recording starts at once
// and uses little memory. Every track is scheduled on one sample clock, so a switch cannot skip.

const FADE_S = 0.005; // an inaudible crossfade, which prevents clicks
const LEAD_S = 0.02; // minimum scheduling latency of the audio thread
const LOOKAHEAD_S = 1.5;

class AudioEngine {
  /** fetchChunk(track, index) resolves to 16-bit samples; onChange() is called after every state change. */
  constructor(fetchChunk, onChange) {
    Object.assign(this, { fetchChunk, onChange, chunks: new Map(), playing: false, loop: true });
    this.gains = {}; // the selected tracks' linear gains, by track
    this.voices = new Map(); // the audible tracks' nodes, by track
  }

  /**
   * peaks: each track's peak. Chunks are peak-normalised; undoing that gives all tracks one gain.
   * upsampling: the chunks' sample rate divided by `rate`. Positions are always counted at `rate`.
   */
  loadModel({ rate, sampleCount, chunkSamples, peaks, upsampling = 1 }) {
    if (rate !== this.rate || sampleCount !== this.sampleCount) {
      this.close();
      this.chunks.clear();
      Object.assign(this, { rate, sampleCount, chunkSamples, pausedPosition: 0, region: [0, sampleCount] });
    }
    Object.assign(this, { peaks, upsampling });
    for (const key of this.chunks.keys()) if (!(key.split("/")[0] in peaks)) this.chunks.delete(key);
    this.#prefetchChunks();
  }

  /** The playhead, in samples. */
  get position() {
    if (!this.playing) return this.pausedPosition;
    return this.#getPositionAt(Math.max(0, this.#getElapsedSamples(0))) ?? this.region[1];
  }

  /** Whether `track` is buffered at the playhead. */
  isBuffered(track) {
    return Boolean(this.chunks.get(`${track}/${this.#getChunkIndex(this.position)}`)?.buffer);
  }

  selectTrack(track) {
    this.selectMix({ [track]: 1 });
  }

  /** Select the sum of several tracks. gains: linear, by track; a track that is absent is silent. */
  selectMix(gains) {
    this.gains = gains;
    this.#prefetchChunks();
    if (this.playing) this.#updatePlayback();
    this.onChange();
  }

  play() {
    if (this.playing) return;
    this.context ??= new AudioContext({ sampleRate: this.rate * this.upsampling });
    this.context.resume();
    const [start, stop] = this.region;
    this.startPosition = this.pausedPosition >= start && this.pausedPosition < stop ? this.pausedPosition : start;
    this.origin = Math.ceil((this.context.currentTime + LEAD_S) * this.rate);
    this.playing = true;
    this.timer = setInterval(() => this.#updatePlayback(), 100);
    this.#updatePlayback();
    this.onChange();
  }

  pause() {
    if (!this.playing) return;
    this.pausedPosition = this.position;
    for (const track of this.voices.keys()) this.#removeVoice(track, this.#getElapsedSamples());
    this.playing = false;
    clearInterval(this.timer);
    this.onChange();
  }

  /** Set any of `pausedPosition` (the playhead), `region` and `loop`. Playback continues if it was running. */
  updateState(changes) {
    const wasPlaying = this.playing;
    this.pause();
    Object.assign(this, changes);
    this.#prefetchChunks();
    if (wasPlaying) this.play();
    else this.onChange();
  }

  close() {
    this.pause();
    this.context?.close();
    this.context = null;
  }

  /** Samples since playback began, `leadS` seconds from now. */
  #getElapsedSamples(leadS = LEAD_S) {
    return Math.ceil((this.context.currentTime + leadS) * this.rate) - this.origin;
  }

  #toContextTime(elapsed) {
    return (this.origin + elapsed) / this.rate;
  }

  #getPositionAt(elapsed) {
    const [start, stop] = this.region;
    const sampleIndex = this.startPosition + elapsed;
    if (sampleIndex < stop) return sampleIndex;
    return this.loop ? start + ((sampleIndex - stop) % (stop - start)) : null;
  }

  #getChunkIndex(sampleIndex) {
    return Math.floor(Math.min(sampleIndex, this.sampleCount - 1) / this.chunkSamples);
  }

  /** Cache every track's chunks just after the playhead and after the loop's start, and evict the others. */
  #prefetchChunks() {
    const position = this.position;
    const lookahead = Math.min(2 * LOOKAHEAD_S * this.rate, this.chunkSamples);
    const positions = [position, this.region[0]].flatMap((sampleIndex) => [sampleIndex, sampleIndex + lookahead]);
    const tracks = Object.keys(this.peaks).sort((a, b) => (b in this.gains) - (a in this.gains));
    const requiredKeys = new Set();
    for (const index of positions.map((sampleIndex) => this.#getChunkIndex(sampleIndex))) {
      for (const track of tracks) {
        requiredKeys.add(`${track}/${index}`);
        if (!this.chunks.has(`${track}/${index}`)) this.#loadChunk(track, index);
      }
    }
    for (const key of this.chunks.keys()) if (!requiredKeys.has(key)) this.chunks.delete(key);
  }

  async #loadChunk(track, index) {
    const chunk = {};
    this.chunks.set(`${track}/${index}`, chunk);
    try {
      const samples = new Int16Array(await this.fetchChunk(track, index));
      chunk.buffer = new AudioBuffer({ length: samples.length, sampleRate: this.rate * this.upsampling });
      chunk.buffer.getChannelData(0).set(samples);
      this.failed = false;
    } catch {
      this.failed = track in this.peaks;
      setTimeout(() => this.chunks.delete(`${track}/${index}`), 1000); // allows a retry
    }
    if (this.playing) this.#updatePlayback();
    this.onChange();
  }

  #updatePlayback() {
    const now = Math.max(0, this.#getElapsedSamples());
    if (this.#getPositionAt(Math.max(0, this.#getElapsedSamples(0))) === null) return this.pause();
    this.#prefetchChunks();
    // The previous selection keeps playing until the new one is buffered.
    if (Object.keys(this.gains).every((track) => this.voices.has(track) || this.isBuffered(track)))
      this.#applyGains(now);
    for (const voice of this.voices.values()) this.#scheduleVoice(voice, now);
  }

  #applyGains(now) {
    const levels = new Map(Object.entries(this.gains).map(([track, gain]) => [track, gain * (this.peaks[track] ?? 0)]));
    // A track that is amplified beyond the loudest one attenuates the whole mix, so that it does not clip.
    const fullScale = 32768 * (Math.max(...Object.values(this.peaks), ...levels.values()) || 1);
    for (const track of this.voices.keys()) if (!levels.has(track)) this.#removeVoice(track, now);
    for (const [track, level] of levels) {
      if (!this.voices.has(track)) {
        const gainNode = new GainNode(this.context, { gain: 0 });
        gainNode.connect(this.context.destination);
        this.voices.set(track, { track, gainNode, level: 0, scheduledUntil: now });
      }
      this.#fadeVoice(this.voices.get(track), level / fullScale, now);
    }
  }

  #scheduleVoice(voice, now) {
    voice.scheduledUntil = Math.max(voice.scheduledUntil, now);
    while (voice.scheduledUntil < now + LOOKAHEAD_S * this.rate) {
      const sampleIndex = this.#getPositionAt(voice.scheduledUntil);
      const buffer =
        sampleIndex !== null && this.chunks.get(`${voice.track}/${this.#getChunkIndex(sampleIndex)}`)?.buffer;
      if (!buffer) return;
      const offset = sampleIndex % this.chunkSamples;
      const length = Math.min(buffer.length / this.upsampling - offset, this.region[1] - sampleIndex);
      const source = new AudioBufferSourceNode(this.context, { buffer });
      source.connect(voice.gainNode);
      source.start(this.#toContextTime(voice.scheduledUntil), offset / this.rate, length / this.rate);
      voice.scheduledUntil += length;
    }
  }

  #fadeVoice(voice, level, elapsed) {
    if (level === voice.level) return;
    const time = this.#toContextTime(Math.max(0, elapsed));
    voice.gainNode.gain
      .cancelScheduledValues(time)
      .setValueAtTime(voice.level, time)
      .linearRampToValueAtTime(level, time + FADE_S);
    voice.level = level;
  }

  #removeVoice(track, elapsed) {
    const voice = this.voices.get(track);
    this.#fadeVoice(voice, 0, elapsed);
    setTimeout(() => voice.gainNode.disconnect(), 500);
    this.voices.delete(track);
  }
}
