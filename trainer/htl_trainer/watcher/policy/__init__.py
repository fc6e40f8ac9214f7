"""The watcher's decisions. No file, process or clock is touched here."""
