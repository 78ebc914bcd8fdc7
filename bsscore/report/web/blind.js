// A blind test: the outputs are shuffled and labelled with letters until the listener has ranked them all.

class BlindTest {
  constructor(columns) {
    this.order = columns.filter((column) => column.isOutput).map(BlindTest.getColumnId);
    for (let i = this.order.length - 1; i > 0; i--) {
      const j = Math.floor(Math.random() * (i + 1));
      [this.order[i], this.order[j]] = [this.order[j], this.order[i]];
    }
    this.ranks = new Map();
    this.revealed = false;
  }

  static getColumnId(column) {
    return column.tracks.filter(Boolean).sort().join();
  }

  /** Whether `columns` are the outputs that this test was shuffled for. */
  matchesColumns(columns) {
    const outputs = columns.filter((column) => column.isOutput);
    return (
      outputs.length === this.order.length &&
      outputs.every((column) => this.order.includes(BlindTest.getColumnId(column)))
    );
  }

  get isComplete() {
    return this.ranks.size === this.order.length;
  }

  /** The columns in shuffled order, without their labels and scores until revealed. */
  anonymiseColumns(columns) {
    const outputs = this.order.map((columnId, index) => {
      const column = columns.find((other) => other.isOutput && BlindTest.getColumnId(other) === columnId);
      const letter = String.fromCharCode(65 + index);
      if (this.revealed) return { ...column, index, label: `${letter}: ${column.label}` };
      return { index, isOutput: true, label: letter, tracks: column.tracks, captions: [] };
    });
    return [...columns.filter((column) => !column.isOutput), ...outputs];
  }

  createRankSelect({ index, label }, onChange) {
    const setRank = (value) => {
      if (value) this.ranks.set(index, Number(value));
      else this.ranks.delete(index);
      onChange();
    };
    const options = [["", "–"], ...this.order.map((_, i) => [i + 1, i ? `${i + 1}` : "1 (best)"])];
    return createSelect(`Rank of ${label}`, options, this.ranks.get(index), setRank, { disabled: this.revealed });
  }
}
