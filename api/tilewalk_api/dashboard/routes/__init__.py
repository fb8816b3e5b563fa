"""The routes under /ui/. They are no part of the public API, and may change with the page."""
