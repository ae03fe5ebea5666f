"""Statistics on bare arrays: no model, no trace, no labels."""
