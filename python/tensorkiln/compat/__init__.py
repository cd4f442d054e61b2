"""The interfaces of other tools, on Kiln."""
