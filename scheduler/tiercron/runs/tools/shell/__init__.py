"""The `shell` toolset: commands in a bubblewrap sandbox."""
