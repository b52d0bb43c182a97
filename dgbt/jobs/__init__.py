"""Scheduled jobs, which check, train, evaluate, gate, publish and score in one command that is safe to rerun.

`runner` runs the stages in order: `planner` (check), `stages` (train to publish) and `scoring`. `config` reads the
job file, and `registry` reads and writes the output directory.
"""
