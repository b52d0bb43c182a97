"""The passes over the training data that precede boosting. `preprocess.preprocess_dataset` runs them in order."""
