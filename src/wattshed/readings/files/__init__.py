"""Files and frames as people have them, understood and read in batches."""
