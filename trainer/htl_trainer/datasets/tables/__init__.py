"""Tables: CSV, and the formats that are converted to it."""
