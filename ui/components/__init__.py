"""Widgets and viewers that several pages share."""
