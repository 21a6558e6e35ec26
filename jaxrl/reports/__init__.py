"""Statistics, plots, tables, video and export. Each module loads only the libraries that it needs."""
