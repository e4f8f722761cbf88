"""An agent turns observations into actions. It holds all that deployment needs, and never learns."""

from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.constructors import Constructor, constructor_in
from runner.core.errors import RunError
from runner.core.settings import setting
from runner.core.spaces import Spaces
from runner.core.views import View
from runner.parts.base import Context, Declared
from runner.parts.constructing import resolve
from runner.parts.networks import make_head
from runner.parts.protocols import NAMES, missing_members
from runner.toolkit import MLP, Activation, Batch, alike, eval_mode, tensor
from runner.toolkit.devices import DeviceGenerator
from runner.toolkit.modules import LightModule
from runner.toolkit.moments import Normaliser
from runner.toolkit.sequences import SequenceBatch

#: Observations as a network takes them: a float tensor, or one for each field of a structured observation.
Inputs = Any
#: Actions for a batch, and anything else that the updater will want with them. Actions are `[batch]` whole numbers for
#: a single choice, and otherwise `[batch, *spaces.action.shape]`: the choices from 0, then real values from −1 to 1.
Choice = tuple[np.ndarray, dict[str, np.ndarray]]


class Encoder(Declared, LightModule):
    """From inputs to `size` features. One with `memory_size` above 0 is recurrent, and implements `unroll`."""

    takes_tensors = True
    size: int
    memory_size: int = 0

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()

    def unroll(self, inputs: Inputs, memory: Tensor, restart: Tensor) -> tuple[Tensor, Tensor]:
        """Run over sequences. Returns features `[time * sequence, size]` and the memory after the last step.

        `inputs` are `[time * sequence, ...]`. Where `restart` `[time, sequence]` is true, as it is at time 0, the
        memory is taken from `memory` `[time, sequence, memory_size]`.
        """
        raise NotImplementedError


class Exploration(Declared):
    """From an agent's outputs to the actions that it tries. Like the agent, it keeps no state of its own."""

    #: The outputs that it works on: "action values" or "actions".
    needs: ClassVar[str] = ""
    #: Whether it carries one number for each continuous action from step to step.
    keeps_noise: ClassVar[bool] = False

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings

    def __call__(self, outputs: np.ndarray, mask: Any, noise: Any, progress: float, rng: np.random.Generator) -> Choice:
        """`noise` is changed in place. `progress` is the share of the budget that is spent."""
        raise NotImplementedError


class Agent(Declared, LightModule):
    """A subclass implements `greedy` and `explore`.

    It keeps no state of its own between calls: whoever plays holds the memory and the random stream. So evaluation
    cannot disturb training, and a copy of its tensors is the whole agent.
    """

    @dataclass
    class Settings:
        normalise: bool = setting(False, "Standardise vector observations by their running mean and variance.")
        observes: list[str] | None = setting(None, "The keys of a Dict observation that it sees; all if null.")

    #: What updaters find on it, in words. By default, the name of the protocol that it implements.
    offers: ClassVar[str] = ""
    #: The outputs that it hands to `self.exploration`; empty if it explores by itself.
    explores: ClassVar[str] = ""
    #: False if there is nothing in it to learn. It then gets no updater.
    learns: ClassVar[bool] = True
    #: The kinds of action that it can take.
    actions: ClassVar[tuple[str, ...]] = ("discrete", "multi-discrete", "continuous", "mixed")
    #: For a protocol that it implements for only some of those kinds, which they are.
    actions_by_protocol: ClassVar[dict[Any, tuple[str, ...]]] = {}
    #: Numbers that exploration carries from step to step in each episode. They start at 0.
    noise_size: int = 0
    warming: Tensor

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.offers = cls.offers or next((name for it, name in NAMES.items() if not missing_members(cls, it)), "")

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        context.adopt(type(self), settings)
        self.settings = settings
        self.spaces = context.spaces
        # `settings` would import the env's class, which a deployed policy may lack.
        self.uses_masks: bool = context.config.part("env").plain().get("masks", True)
        self.device = context.device
        #: The share of the budget that is spent, for exploration schedules.
        self.progress = 0.0
        vector = self.spaces.observation.fields.get("vector")
        wanted = getattr(settings, "normalise", False) or "vector" in self.spaces.normalised
        self.normaliser = Normaliser(vector[0]) if vector and wanted else None
        codec = self.spaces.observation
        each = {name: Normaliser(codec.fields[name]) for name in codec.images if "images" in self.spaces.normalised}
        #: For each pixel, where the env's wrappers ask for that.
        self.image_normalisers: Any = nn.ModuleDict(each) if each else None
        keys = settings.observes if isinstance(settings, Agent.Settings) else None
        #: The part of the observation that it sees, unless that is all of it.
        self.observation_view = None if keys is None else View(self.spaces, keys, "agent.observes", self.uses_masks)
        seeing = context if self.observation_view is None else context.child(spaces=self.observation_view.spaces)
        self.encoder: Encoder = seeing.build(context.config.part("encoder"))
        self.memory_size = self.encoder.memory_size
        self.exploration: Exploration = context.build(context.config.part("exploration"))
        self.noise_size = self.spaces.action.continuous if self.exploration.keeps_noise else 0
        # A buffer, so that it reaches every copy of the agent with the weights.
        self.register_buffer("warming", torch.tensor(False, device="cpu"))

    def make_head(self, context: Context, outputs: int, gain: float | None = None) -> nn.Module:
        """The network from its features to `outputs` numbers that its `NetworkSettings` ask for."""
        settings, config, inputs = self.settings, context.config, self.encoder.size
        if (named := constructor_in(settings, "network")) is None:
            return MLP(inputs, settings.hidden, outputs, settings.activation, gain, settings.layer_norm)
        # A built-in critic takes after these.
        updater, layers = config.part("updater").values, ("hidden", "activation", "layer_norm", "orthogonal")
        unused = layers if updater.get("critic", True) else () if updater.get("critic_hidden") is None else layers[:1]
        config.refuse_unused(*(f"agent.{it}" for it in unused), because="agent.network replaces those layers")
        function = resolve(named, "agent.network", config.registry)
        return make_head(function, "agent.network", named, self.seen_spaces, self.encoder, inputs, outputs)

    @property
    def seen_spaces(self) -> Spaces:
        return self.spaces if self.observation_view is None else self.observation_view.spaces

    @property
    def warming_up(self) -> bool:
        """Whether the updater wants random actions for now."""
        return self._buffers["warming"].tolist()  # type: ignore[union-attr, return-value]

    def warm_up(self, wanted: bool) -> None:
        self.warming.fill_(wanted)

    def take_over(self, earlier: "Agent") -> dict[str, Tensor]:
        """The tensors, by its own names, with which it acts as the agent of the stage before did."""
        return earlier.state_dict()

    def greedy(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """The best actions, shaped as in a `Choice`, in plain torch so that they can be exported."""
        raise NotImplementedError

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> Choice:
        """Actions to learn from. `noise` `[batch, noise_size]` may be changed in place."""
        raise NotImplementedError

    def act(
        self,
        observation: np.ndarray,
        memory: np.ndarray | None = None,
        mask: np.ndarray | None = None,
        rng: np.random.Generator | None = None,
    ) -> Choice:
        """Act on a batch of encoded observations, greedily unless there is an `rng`.

        `memory` `[batch, memory_size + noise_size]` is zero when an episode starts, and is advanced in place. Tensors
        give tensors.
        """
        if rng is not None and type(observation) is not np.ndarray and isinstance(observation, Tensor):
            rng = cast(Any, DeviceGenerator(rng, observation.device))
        # A fifth of the cost of `torch.no_grad`.
        had_gradients = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)
        try:
            inputs, size, extras = self.prepare(observation), self.memory_size, {}
            if size and memory is not None:
                extras["memory"] = memory[:, :size] + 0
                features, after = self.recall(inputs, tensor(extras["memory"], self.device))
                memory[:, :size] = extras["next_memory"] = alike(after, memory)
            else:
                features = self.encoder(inputs)
            if rng is None:
                best = self.greedy(features, None if mask is None else tensor(mask, self.device))
                return alike(best, observation), extras
            choice = self.explore(features, mask, None if memory is None else memory[:, size:], rng)
            if not isinstance(choice, tuple):
                raise RunError(
                    f"{type(self).__name__}.explore must give actions and a dict of extras: return action, {{}}"
                )
            action, more = choice
            return action, more | extras
        finally:
            torch._C._set_grad_enabled(had_gradients)

    def prepare(self, observation: np.ndarray) -> Inputs:
        """Encoded observations as inputs. Images stay uint8 until they are on the device."""
        codec = self.spaces.observation
        if self.observation_view is not None:
            return self.prepare_view(observation, self.observation_view)
        if not codec.structured:
            return self.rescale(next(iter(codec.fields)), tensor(observation, self.device))
        return {name: self.rescale(name, tensor(observation[name], self.device)) for name in codec.fields}

    def prepare_view(self, observation: np.ndarray, view: View) -> Inputs:
        """The same for some of the observation's keys."""
        fields = self.spaces.observation.split(observation)
        return view.select(lambda name: self.rescale(name, tensor(fields[name], self.device)))

    def rescale(self, field: str, values: Tensor) -> Tensor:
        if field == "vector":
            return values if self.normaliser is None else self.normaliser(values)
        if self.image_normalisers is not None:
            return self.image_normalisers[field](values.float())
        scale = self.spaces.observation.images[field].scale
        return values.float() if scale == 1 else values.float().mul_(scale)

    def recall(self, inputs: Inputs, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One step of a recurrent encoder: the features, and the memory after it."""
        return self.encoder.unroll(inputs, memory[None], memory.new_ones(1, memory.shape[0], dtype=torch.bool))

    def features(self, batch: Batch, following: bool = False) -> Tensor:
        """The features of a batch's observations, or of those that follow them, with gradients.

        The encoder is in train mode only for a pass that an update can learn from: with gradients, of several rows.
        """
        if self.training and (len(batch) == 1 or not torch.is_grad_enabled()):
            with eval_mode():
                return self._encoded(batch, following)
        return self._encoded(batch, following)

    def sample_batch(self) -> Batch:
        """Two made-up rows, for a trial pass."""
        codec = self.spaces.observation
        observation, memory = np.ones((2, *codec.shape), codec.dtype), np.zeros((2, self.memory_size), np.float32)
        return Batch({"observation": observation, "memory": memory, "reward": np.zeros(2, np.float32)})

    def _encoded(self, batch: Batch, following: bool) -> Tensor:
        if self.memory_size and isinstance(batch, SequenceBatch):
            return batch.encoded_by(self, following)
        inputs = self.prepare(batch.next_observation if following else batch.observation)
        if not self.memory_size:
            return self.encoder(inputs)
        if following and "next_memory" not in batch.columns:
            after = self.recall(self.prepare(batch.observation), tensor(batch.memory, self.device))[1]
            return self.recall(inputs, after)[0]
        memory = tensor(batch.next_memory if following else batch.memory, self.device)
        if following or batch.restart is None:
            return self.recall(inputs, memory)[0]
        restart = tensor(batch.restart, self.device)
        return self.encoder.unroll(inputs, memory.unflatten(0, restart.shape), restart)[0]


@dataclass
class NetworkSettings(Agent.Settings):
    """A base for the `Settings` of an agent that calls `make_head`."""

    hidden: list[int] = setting([64, 64], "The hidden layers, after the encoder.", low=1, high=65_536)
    activation: Activation = setting("relu", "Their activation, and a critic's.")
    layer_norm: bool = setting(False, "Normalise each hidden layer before its activation, in a critic too.")
    network: Constructor | None = setting(None, "A torch module's class, in place of those layers.")
