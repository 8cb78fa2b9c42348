"""The most that a user's file or flag may ask for. docs/reference/limits.md states them."""

MOST_YAML_BYTES = 2**20
MOST_YAML_DEPTH = 20
MOST_YAML_VALUES = 20_000  # aliases can blow a small file up

MOST_DATA_BYTES = 2**30  # of a file of input data, and of one request
MOST_JSON_DEPTH = 100
MOST_DIMENSIONS = 31  # NumPy 1 has 32, and one is for the rows
MOST_REQUEST_ROWS = 1_000_000
MOST_TOKENS = 2_000_000  # of a prompt, or of a reply
MOST_JOB_ROWS = 10**15
MOST_SECONDS = 365 * 86_400
LEAST_TIMEOUT_S, MOST_TIMEOUT_S = 0.01, 86_400  # for one reply
