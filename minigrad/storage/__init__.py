"""What is kept on disk: `save` and `load`, and the names in older pickles."""
