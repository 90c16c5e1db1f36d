"""What every layer shares: errors, progress, threads, compilation and safe writing."""
