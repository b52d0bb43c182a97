"""The documented size limits. Data that exceeds one is rejected, pooled or sampled."""

MAX_FEATURES = 100_000  # each entry of a vector is a feature
MAX_VECTOR_LENGTH = 65_536
MAX_CLASSES = 1_000
MAX_LEVELS = 16_384
# The capacity of a frequency sketch. In a column with more distinct values, a level needs over 1/65,536 of the rows.
MAX_COUNTED_LEVELS = 131_072

MAX_STATISTIC_ROWS = 2**20  # with more rows, target statistics come from a sample of about this size
MAX_STATISTIC_COLUMNS = 32
MAX_PAIRED_COLUMNS = 10
MAX_TABLE_ENTRIES = 2**15  # in the table of one target statistic
MAX_PAIR_ENTRIES = 2**19  # in the tables of all column pairs combined
