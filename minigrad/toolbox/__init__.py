"""Three more ways to fit: swapping, sharing an arena, and finding the largest batch."""
