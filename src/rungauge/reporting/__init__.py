"""Shows a run outside the terminal: as one page, or in the formats of other tools."""
