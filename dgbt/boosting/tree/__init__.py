"""Tree growth on the coordinator, from the histograms that the shards sum."""
