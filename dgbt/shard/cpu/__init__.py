"""The shard implementation for CPUs."""
