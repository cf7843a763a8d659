"""What only a graph too large to hold needs: OGB's folders, sampling, reading ahead and shards."""
