"""The helpers that plugins written for Hermes import most. This folder is last on their path."""
