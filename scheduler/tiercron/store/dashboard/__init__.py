"""Reads for the dashboard, one module for each page."""
