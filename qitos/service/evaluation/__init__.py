"""Setting an evaluation up from its settings."""
