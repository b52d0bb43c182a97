"""Evaluation metrics, computed from statistics that merge to the same bits in any order."""
