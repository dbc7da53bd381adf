"""Preprocessing as a chain of wrappers, and the same steps fused into the renderer through `preprocess=`."""

import gymnasium as gym
import numpy as np

from flappy_gym import preprocess, wrappers

chain = gym.make("FlappyBirdPixels-v0")
chain = wrappers.Crop(chain, bottom=400)
chain = wrappers.Subsample(chain, 4)
chain = wrappers.Grayscale(chain)
chain = wrappers.Stack(chain, 4)

steps = [preprocess.Crop(bottom=400), preprocess.Subsample(4), preprocess.Grayscale(), preprocess.Stack(4)]
fused = gym.make("FlappyBirdPixels-v0", preprocess=steps)  # draws only the pixels that the steps keep

chain.reset(seed=0)
fused.reset(seed=0)
print(fused.observation_space)
print("equal:", all(np.array_equal(chain.step(0)[0], fused.step(0)[0]) for _ in range(20)))
