"""Child processes, threads and working folders, none of which outlives the run."""
