"""Errors, array types, configuration, validation, text and threads."""
