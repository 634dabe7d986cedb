"""The built-in formats. catalog.py registers them in the order in which detection tries them."""
