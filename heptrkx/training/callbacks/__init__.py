"""All that training does beside computing steps."""
