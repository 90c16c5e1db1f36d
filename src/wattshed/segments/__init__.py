"""Groups of meters with the same habits."""
