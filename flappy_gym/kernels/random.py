"""Counter-based random numbers from SplitMix64 (Steele, Lea and Flood, 2014), and the ids of their streams.

A course is an integer that fixes every obstacle of an episode. A `-v0` course never changes.
"""

import numpy as np

from flappy_gym.kernels.jit import inline

SPLITMIX64_INCREMENT = np.uint64(0x9E3779B97F4A7C15)

# The streams of a course. Each game assigns 0 to 3 to its obstacles. Action sampling is keyed by the env's seed.
STREAM_COUNT = 8
SKY_STREAM, BIRD_STREAM, PIPE_STREAM, SAMPLING_STREAM = 4, 5, 6, 7

# Seeds draw courses from this one up, so training never sees a lower one.
FIRST_TRAINING_COURSE = 2**62


@inline
def splitmix64_mix(z: np.uint64) -> np.uint64:
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@inline
def draw_bits(key: int, counter: int | np.int64) -> np.uint64:
    """Return output number `counter` of the generator that `key` seeds."""
    return splitmix64_mix(splitmix64_mix(np.uint64(key)) + SPLITMIX64_INCREMENT * np.uint64(counter))


@inline
def uniform(course: int, stream: int, index: int) -> float:
    """Return sample number `index` of `stream` (0 to 7) of `course`, in [0, 1)."""
    bits = draw_bits(course, STREAM_COUNT * np.int64(index) + stream + 1)
    return float(np.int64(bits >> np.uint64(11))) / 2.0**53
