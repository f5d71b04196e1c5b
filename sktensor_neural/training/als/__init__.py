"""CP by alternating updates: over the observed entries, or over all cells."""
