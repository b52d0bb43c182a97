"""The coordinator's side of training: the boosting loop, tree growth, leaf values and checkpoints."""
