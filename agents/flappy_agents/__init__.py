"""Stable-Baselines3 agents for flappy-gym. Each name in __init__.pyi is imported on first use, as torch is slow."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
