"""Stands in for the module `deepmind_lab`, and refuses what that refuses. Walking forward earns 1 a frame."""

import numpy as np

FRAMES = 10
_CONTROLS = {
    "LOOK_LEFT_RIGHT_PIXELS_PER_FRAME": (-512, 512),
    "LOOK_DOWN_UP_PIXELS_PER_FRAME": (-512, 512),
    "STRAFE_LEFT_RIGHT": (-1, 1),
    "MOVE_BACK_FORWARD": (-1, 1),
    **dict.fromkeys(("FIRE", "JUMP", "CROUCH"), (0, 1)),
}


class Lab:
    def __init__(self, level, observations, config=None, renderer="software"):
        assert type(observations) is list and all(type(it) is str for it in config.values())
        if level != "seekavoid_arena_01":
            raise RuntimeError("Failed to init environment")
        self.config, self.wanted, self.frames, self.episode = config, observations, None, 0
        for name in set(observations) - {it["name"] for it in self.observation_spec()}:
            raise ValueError(f"Unknown observation '{name}'.")

    def observation_spec(self):
        image = (int(self.config["height"]), int(self.config["width"]), 3)
        specs = {"RGB_INTERLEAVED": (np.uint8, image), "VEL.TRANS": (np.float64, (3,)), "INSTR": (str, ())}
        return [{"name": name, "dtype": dtype, "shape": shape} for name, (dtype, shape) in specs.items()]

    def action_spec(self):
        return [{"name": name, "min": low, "max": high} for name, (low, high) in _CONTROLS.items()]

    def fps(self):
        return int(self.config.get("fps", 60))

    def reset(self, episode=-1, seed=None):
        assert type(seed) is int and seed < 2**31
        self.episode = self.episode + 1 if episode < 0 else episode
        self.frames, self.rng = 0, np.random.default_rng([self.episode, seed])

    def is_running(self):
        return self.frames is not None and self.frames < FRAMES

    def step(self, action, num_steps=1):
        assert self.is_running() and action.dtype == np.intc and action.shape == (len(_CONTROLS),)
        played = min(num_steps, FRAMES - self.frames)
        self.frames += played
        return float(action[3] * played)

    def observations(self):
        assert self.is_running()
        specs = [it for it in self.observation_spec() if it["name"] in self.wanted]
        return {it["name"]: self.rng.integers(256, size=it["shape"]).astype(it["dtype"]) for it in specs}

    def close(self):
        self.frames = None
