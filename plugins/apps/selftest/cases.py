"""The tiny runs of the self-test. Between them they use each built-in part that holds a tensor."""

from dataclasses import dataclass

from . import envs


@dataclass(frozen=True)
class Case:
    """In `words`, DEVICE stands for the device, and DEMOS for a folder of ranked games on its env."""

    words: str
    #: The extra that it needs, and a module which that installs.
    needs: tuple[str, str] | None = None
    #: How many GPUs it needs, unless it is on the CPU.
    gpus: int = 1


NETWORK = f"{envs.__name__}:network"
_SMALL = "agent.hidden=[16] env.copies=2"
_ROLLOUTS = f"{_SMALL} updater.horizon=8"
_EPOCHS = f"{_ROLLOUTS} updater.epochs=2"
_REPLAY = f"{_SMALL} updater.warmup=16 updater.batch_size=8 updater.update_every=8 updater.buffer_size=64"
_PPO = f"agent=ppo {_EPOCHS} updater.batch_size=8"
_DQN = f"agent=dqn {_REPLAY} updater.target_every=16"
_PENDULUM = "env=pendulum env.max_episode_steps=10"
_OFFLINE = f"{_PENDULUM} agent.hidden=[16] trainer.demos=DEMOS updater.batch_size=8 steps=12"
_SCREEN = f"env=gym env.id={envs.__name__}:Screen"
_MIXED = f"{_SCREEN} env.kwargs.numbers=true"
_TEACH, _PETTINGZOO = ("teach", "minari"), ("pettingzoo", "pettingzoo")


def _simulator(mode: str, *switches: str) -> str:
    arguments = ("device=DEVICE", f"mode={mode}", *(f"{it}=true" for it in switches))
    return f"env=vector env.id={envs.__name__}:Simulator env.copies=4 env.kwargs.{' env.kwargs.'.join(arguments)}"


#: The first word of a name is its kind.
CASES = {
    "agent ppo": Case(f"{_PPO} agent.normalise=true updater.value_clip=0.2 updater.target_kl=0.1"),
    "agent ppo, continuous": Case(f"{_PPO} {_PENDULUM} updater.entropy=0.01"),
    "agent a2c": Case(f"agent=a2c {_ROLLOUTS}"),
    "agent trpo": Case(f"agent=trpo {_EPOCHS} updater.cg_steps=2"),
    "agent reinforce": Case(f"agent=reinforce {_ROLLOUTS}"),
    "agent dqn": Case(f"{_DQN} agent.dueling=true updater.n_step=2 updater.gradient_steps=2"),
    "agent qrdqn": Case(f"agent=qrdqn {_REPLAY}"),
    "agent ddpg": Case(f"agent=ddpg {_REPLAY} {_PENDULUM}"),
    "agent td3": Case(f"agent=td3 {_REPLAY} {_PENDULUM}"),
    "agent sac": Case(f"agent=sac {_REPLAY} {_PENDULUM}"),
    "agent sac, discrete": Case(f"agent=sac {_REPLAY} {_MIXED}"),
    "agent tqc": Case(f"agent=tqc {_REPLAY} {_PENDULUM}"),
    "agent crossq": Case(f"agent=crossq {_REPLAY} {_PENDULUM} updater.critic_hidden=[16] agent.renorm_warmup=3"),
    "agent droq": Case(f"agent=droq {_REPLAY} {_PENDULUM} updater.gradient_steps=2"),
    "agent horde": Case("experiment=horde_walk env.copies=2 updater.horizon=8 evaluators=[]"),
    "agent bc": Case("agent=bc agent.hidden=[16] trainer.demos=DEMOS updater.batch_size=8 steps=12", _TEACH),
    "agent iql": Case(f"agent=iql {_OFFLINE}", _TEACH),
    "agent td3bc": Case(f"agent=td3bc {_OFFLINE}", _TEACH),
    "encoder mlp": Case(f"{_PPO} encoder=mlp"),
    "encoder conv": Case(f"{_DQN} {_SCREEN} encoder=conv env.frame_stack=2"),
    "encoder nature": Case(f"{_PPO} {_SCREEN} encoder=nature"),
    "encoder impala": Case(f"{_PPO} {_SCREEN} encoder=impala"),
    "encoder combined": Case(f"{_PPO} {_MIXED} encoder=combined"),
    "encoder lstm": Case(f"{_PPO} encoder=lstm"),
    "encoder lstm, from replay": Case(f"{_DQN} encoder=lstm updater.sequence=4 updater.burn_in=2"),
    "encoder conv_lstm": Case(f"{_PPO} {_MIXED} encoder=conv_lstm"),
    "encoder of your own, with AdamW": Case(f"{_PPO} encoder={NETWORK} updater.optimiser=torch.optim.AdamW"),
    "exploration softmax": Case(f"{_DQN} exploration=softmax"),
    "exploration ornstein_uhlenbeck": Case(f"agent=ddpg {_REPLAY} {_PENDULUM} exploration=ornstein_uhlenbeck"),
    "exploration sde": Case(f"{_PPO} {_PENDULUM} exploration=sde"),
    "replay prioritised": Case(f"{_DQN} replay=prioritised"),
    "replay her": Case(f"{_DQN} env=bit_flip replay=her"),
    "reward rnd and curiosity": Case(
        f"{_PPO} {_MIXED} reward=[env,rnd,curiosity] reward.rnd.batch_size=8 reward.curiosity.batch_size=8"
    ),
    "reward gail": Case(f"{_PPO} {_SCREEN} reward=[gail] reward.gail.demos=DEMOS reward.gail.every=16", _TEACH),
    "reward trex": Case(f"{_PPO} reward=[trex] reward.trex.demos=DEMOS reward.trex.updates=4", _TEACH),
    "aux of unreal": Case(f"agent=unreal {_ROLLOUTS} {_SCREEN}"),
    "aux horde": Case(f"agent=a2c {_ROLLOUTS} {_PENDULUM} aux=[horde] aux.horde.demons.pushed.policy=gaussian"),
    "trainer episodes": Case(f"{_PPO} trainer=episodes"),
    "trainer threaded": Case(f"{_PPO} {_simulator('same_step')} trainer=threaded"),
    "trainer pool": Case(f"{_PPO} trainer=pool trainer.workers=1"),
    "trainer distributed": Case(f"{_PPO} trainer=distributed trainer.ranks=2", gpus=2),
    "players with a central critic": Case(f"{_PPO} env=simple_spread updater.central_critic=true", _PETTINGZOO),
    "players in a group": Case(f"agent=poca {_SMALL} updater.horizon=3 updater.epochs=2 env=escape"),
    "players in self-play": Case(
        f"{_PPO} env=tictactoe coach=[self_play] coach.self_play.save_every=16 coach.self_play.swap_every=8",
        _PETTINGZOO,
    ),
    "simulator with ppo": Case(f"{_PPO} {_simulator('next_step')} agent.normalise=true"),
    "simulator with ppo, lstm and sde": Case(
        f"{_PPO} {_simulator('disabled', 'continuous')} encoder=lstm exploration=sde"
    ),
    "simulator with dqn, in pixels": Case(f"{_DQN} {_simulator('same_step', 'pixels')} updater.n_step=2"),
    "simulator with td3": Case(f"agent=td3 {_REPLAY} {_simulator('disabled', 'continuous')}"),
    "simulator with sac and lstm": Case(
        f"agent=sac {_REPLAY} {_simulator('same_step', 'continuous')} encoder=lstm updater.sequence=4 updater.burn_in=2"
    ),
    "simulator with sac": Case(f"agent=sac {_REPLAY} {_simulator('next_step', 'continuous')} replay=prioritised"),
}
