"""One module or package per page."""
