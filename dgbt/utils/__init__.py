"""Shared infrastructure: file systems, threads, system limits, reproducible reductions, logging and progress."""
