"""Planning and running loads. Nothing here knows which connector it has."""
