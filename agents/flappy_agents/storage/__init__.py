"""Run directories, checkpoints and logs on disk."""
