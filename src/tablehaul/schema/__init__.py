"""Columns and their types, and how they are fitted to a destination."""
