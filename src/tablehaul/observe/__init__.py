"""Listeners on the events of a run."""
