"""Graph building: the methods `cuts`, `triplets` and `learned`, and what they share."""
