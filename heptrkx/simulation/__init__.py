"""Made-up events."""
