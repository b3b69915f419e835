"""Operators of early opsets that the standard has since dropped or given another form."""
