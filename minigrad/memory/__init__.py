"""The two things that watch the ledger: the memory tape, with its file, and the memory limit."""
