"""Files and frames to canonical readings, dealt into shards of meters."""
