"""Stands in for Hermes's package of this name."""
