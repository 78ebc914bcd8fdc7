"""Readers and writers of the text and array formats."""
