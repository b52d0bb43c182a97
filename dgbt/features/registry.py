"""The feature transforms that a model file may hold."""

from dgbt.features.base import FeatureTransform
from dgbt.features.target_encoding import TargetStatistics

# The order decides the indices of the derived columns, which stored trees refer to, so only append to it.
TRANSFORM_CLASSES: tuple[type[FeatureTransform], ...] = (TargetStatistics,)
