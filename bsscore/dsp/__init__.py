"""Signal processing that the methods share: spectrograms, geometry, DOA and preprocessing."""
