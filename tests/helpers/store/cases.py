"""The commands whose folders are stored. Tests read each from its `expected.json`, as the release was given it."""

QUIET = "callbacks=[] callbacks.checkpoint.keep=0 evaluator.episodes=2 evaluator.max_steps=30 device=cpu"
SMALL = f"{QUIET} preset=none agent.hidden=[6]"
ROLLOUTS = "steps=96 env.copies=2 updater.horizon=8"
PPO = f"{ROLLOUTS} updater.epochs=2 updater.lr=linear:0.01:0"
REPLAY = "steps=64 updater.warmup=12 updater.batch_size=4 updater.update_every=4"
CORRIDOR = "env=gym env.id=my_envs.py:Corridor"
SCREEN = "env=gym env.id=my_envs.py:Screen"
TOLLED = "env=more_envs.py:Tolled"
TREX = "reward=[trex] reward.trex.demos=games reward.trex.updates=8 reward.trex.hidden=[4] reward.trex.members=2"
DEMONS = "evaluators.predictions.episodes=1 evaluators.predictions.figures=false"


def each(parts, *settings):
    return " ".join(f"{part}.{setting}" for part in parts.split() for setting in settings)


#: The finished run that others start from, in `files/parent`.
PARENT = f"{SMALL} agent=ppo {CORRIDOR} {PPO} steps=32 run_dir=parent"

#: By name: the words, and the steps after which the launch is stopped.
RUNS = {
    # The preset and the default callbacks' files.
    "ppo": (
        "agent=ppo env=cartpole steps=128 env.copies=2 updater.horizon=16 updater.epochs=2 agent.hidden=[6] "
        "callbacks=[progress] callbacks.checkpoint.keep=2 evaluator.episodes=2 evaluator.every=64 device=cpu",
        64,
    ),
    "ppo-lstm": (f"{SMALL} agent=ppo env=cartpole_no_velocity {PPO} encoder=lstm encoder.size=4", 48),
    "ppo-threaded-novelty": (
        f"{SMALL} agent=ppo env=pendulum env.max_episode_steps=10 {PPO} trainer=threaded reward=[env,rnd,curiosity] "
        + each("reward.rnd reward.curiosity", "hidden=[4]", "features=3", "batch_size=8"),
        48,
    ),
    "ppo-distributed": (f"{SMALL} agent=ppo env=cartpole {PPO} trainer=distributed", 48),
    "a2c-workers": (
        f"{SMALL} agent=a2c env=cartpole {ROLLOUTS} env.workers=1 env.frame_stack=2 encoder=mlp encoder.hidden=[4]",
        48,
    ),
    "a2c-vector-horde": (
        f"{SMALL} agent=a2c env=vector env.id=Pendulum-v1 {ROLLOUTS} aux=[horde] aux.horde.hidden=[4] "
        "aux.horde.demons.pushed.policy=gaussian",
        48,
    ),
    "reinforce-own-state": (
        f"{SMALL} agent=reinforce env=gym env.id=my_envs.py:Tiring {ROLLOUTS} encoder=identity run_dir=mine/first",
        40,
    ),
    "trpo-pool": (
        f"{SMALL} agent=trpo {CORRIDOR} {ROLLOUTS} updater.epochs=2 trainer=pool trainer.workers=1 trainer.episodes=2",
        40,
    ),
    "dqn-prioritised": (
        f"{SMALL} agent=dqn env=cartpole {REPLAY} updater.prioritised=true updater.n_step=3 updater.buffer_size=24 "
        "updater.target_every=20 agent.dueling=true",
        36,
    ),
    "dqn-images": (
        f"{SMALL} agent=dqn {SCREEN} {REPLAY} env.frame_stack=2 updater.buffer_size=48 updater.target_every=20 "
        "exploration=softmax encoder=conv encoder.channels=[4] encoder.features=8 agent.activation=tanh",
        36,
    ),
    "dqn-lstm": (
        f"{SMALL} agent=dqn env=cartpole_no_velocity {REPLAY} encoder=lstm encoder.size=4 updater.sequence=2 "
        "updater.burn_in=2 updater.buffer_size=24 replay=prioritised",
        36,
    ),
    "ddpg": (f"{SMALL} agent=ddpg env=pendulum {REPLAY} exploration=ornstein_uhlenbeck", 36),
    "td3-mujoco": (f"{SMALL} agent=td3 env=inverted_pendulum {REPLAY}", 36),
    "sac": (f"{SMALL} agent=sac env=pendulum env.max_episode_steps=15 {REPLAY} agent.normalise=true", 36),
    "crossq": (f"{SMALL} agent=crossq env=pendulum {REPLAY} updater.critic_hidden=[4] agent.renorm_warmup=4", 36),
    "droq": (f"{SMALL} agent=droq env=pendulum {REPLAY} updater.gradient_steps=2 updater.dropout=0.2", 36),
    "random": (f"{QUIET} agent=random env=walk env.copies=1 steps=256", 128),
    "horde": (
        f"demons.yaml {QUIET} {SCREEN} env.kwargs.numbers=true {ROLLOUTS} {DEMONS} encoder=combined encoder.image=flat "
        "encoder.hidden=[4] agent.follow=flicker",
        48,
    ),
    "unreal": (
        f"{SMALL} agent=unreal {SCREEN} {ROLLOUTS} encoder=conv_lstm encoder.channels=[2] encoder.size=2 "
        "encoder.features=8 updater.lr=1e-5 aux.pixel_control.cell=3 "
        + each("aux.pixel_control aux.reward_prediction aux.value_replay", "buffer_size=32")
        + f" {each('aux.pixel_control aux.reward_prediction', 'hidden=[4]')} "
        + each("aux.pixel_control aux.value_replay", "sequence=4"),
        48,
    ),
    "atari-nature": (
        f"{SMALL} agent=a2c env=pong env.copies=1 env.screen_size=36 env.frame_stack=1 steps=12 updater.horizon=4 "
        "encoder=nature encoder.features=4 evaluator.episodes=1 evaluator.max_steps=4",
        8,
    ),
    "minigrid": (f"{SMALL} agent=ppo env=minigrid_empty env.kwargs.agent_view_size=3 {PPO} agent.hidden=[3]", 48),
    "box2d": (f"{SMALL} agent=ppo env=lunarlander {PPO}", 48),
    "envpool": (f"{SMALL} agent=ppo env=envpool env.id=CartPole-v1 {PPO}", 48),
    "mappo": (f"{SMALL} agent=mappo env=simple_spread env.kwargs.N=2 {PPO} env.copies=1 agent.hidden=[4]", 48),
    "poca": (f"{SMALL} agent=poca env=escape {PPO} updater.critic_hidden=[4] encoder=ml_agents encoder.lstm=2", 48),
    "cloning-discounts-curricula": (
        f"{SMALL} agent=ppo {CORRIDOR} {PPO} aux=[cloning] aux.cloning.demos=games aux.cloning.every=16 "
        "reward=[env,discounts] coach=[curricula] coach.curricula.tracks={a:[{until_progress:0.3,min_episodes:0},{}]} "
        + each("reward.discounts", "gammas={env:0.5}", "hidden=[4]", "batch_size=8"),
        48,
    ),
    "self-play": (
        f"experiment=tictactoe_self_play {SMALL} {PPO} evaluator.copies=2 "
        + each("coach.self_play", "window=2", "save_every=16", "swap_every=8", "change_team_every=32"),
        48,
    ),
    "two-behaviours": (f"two_behaviours.yaml {SMALL} {PPO} steps=192", 192),
    "bc": (f"{SMALL} agent=bc {CORRIDOR} trainer.demos=games steps=8 updater.batch_size=8", 4),
    "iql-then-sac": (
        f"{SMALL} {CORRIDOR} trainer.demos=games {REPLAY} stages=[{{agent:iql,steps:8}},{{agent:sac}}]",
        24,
    ),
    "td3bc": (f"{SMALL} agent=td3bc env=pendulum trainer=steps {REPLAY}", 36),
    "gail": (
        f"{SMALL} agent=ppo {CORRIDOR} {PPO} reward=[gail] "
        + each("reward.gail", "demos=games", "hidden=[4]", "every=8", "batch_size=8", "buffer_size=32"),
        48,
    ),
    "trex-fitting": (f"{SMALL} agent=ppo {CORRIDOR} {PPO} {TREX}", 4),
    "trex-training": (f"{SMALL} agent=ppo {CORRIDOR} {PPO} {TREX} seed=1", 56),
    "trex-loaded": (f"{SMALL} agent=ppo {CORRIDOR} {PPO} reward=[trex] reward.trex.load=reward.safetensors", 48),
    "init-from": (f"{SMALL} agent=a2c {CORRIDOR} {ROLLOUTS} init_from=parent", 48),
    "continue-from": (f"{SMALL} agent=ppo {CORRIDOR} {PPO} continue_from=parent", 32),
    "own-parts": (
        f"{SMALL} plugins=[my_parts.py] agent=stochastic updater=hoarder {CORRIDOR} env.wrappers=[my_envs.py:Noisy] "
        "env.copies=2 steps=96 callbacks=[diary] evaluator.every=32",
        48,
    ),
    "new-plugin": (f"{SMALL} agent=demo env=cartpole {ROLLOUTS} updater.critic_steps=2", 48),
    "environment-variables": (
        f"{SMALL} agent=ppo {TOLLED} {PPO} env.kwargs.town=${{oc.env:MY_TOWN}} env.kwargs.token=${{oc.env:MY_TOKEN}}",
        48,
    ),
    "typed-password": (f"{SMALL} agent=ppo {TOLLED} {PPO} env.kwargs.password=made-up-77b1e0", 48),
    "number-keys": (f"{SMALL} agent=ppo {TOLLED} {PPO} env.kwargs.tolls={{1:0.5}}", 48),
    "data-file": (f"{SMALL} agent=ppo env=more_envs.py:Surveyed {PPO}", 48),
    "hidden-env-state": (f"{SMALL} agent=ppo env=more_envs.py:Inflating {PPO}", 16),
    "gym-box2d": (f"{SMALL} agent=ppo env=gym env.id=LunarLander-v3 {PPO}", 48),
    "normalize-observation": (f"{SMALL} agent=ppo {CORRIDOR} {PPO} env.wrappers=[NormalizeObservation]", 48),
    "normalize-replay": (
        f"{SMALL} agent=dqn env=cartpole {REPLAY} env.wrappers=[NormalizeObservation]",
        36,
    ),
    "normalize-reward": (f"{SMALL} agent=ppo {CORRIDOR} {PPO} env.wrappers=[NormalizeReward]", 48),
    "normalize-sparse": (f"{SMALL} agent=ppo env=more_envs.py:Sparse {PPO} env.wrappers=[NormalizeReward]", 48),
    "batch-norm": (f"{SMALL} plugins=[my_modules.py] agent=ppo env=pendulum {PPO} encoder=normed", 48),
    "loose-parameter": (
        f"{SMALL} plugins=[my_modules.py] agent=offset updater=ddpg exploration=gaussian env=pendulum "
        f"env.copies=1 {REPLAY}",
        36,
    ),
}

#: Runs that 35bf811 trained, resumed or scored wrongly. What it made of them after the stop is no standard.
FAULTY = (
    *("hidden-env-state", "gym-box2d", "batch-norm", "loose-parameter"),
    *("normalize-observation", "normalize-replay", "normalize-reward", "normalize-sparse"),
)

_HELD = (
    f"{SMALL} plugins=[hold.py] callbacks=[hold] agent=a2c {CORRIDOR} {ROLLOUTS} agent.hidden=[3] agent.normalise=false"
)
SWEEP = f"-m {_HELD} seed=0,1,2 launcher.jobs=1 study=three"
_TUNE = "updater.lr=tag(log,interval(1e-3,1e-1)) launcher.jobs=1 " + each(
    "tune", "trials=3", "seeds=1", "rungs=2", "confirm=1", "parallel=1"
)
SEARCHES = {
    "search": f"tune {_HELD} {_TUNE}",
    # The preset gives the searched setting a schedule.
    "search-preset": f"tune {QUIET} plugins=[hold.py] callbacks=[hold] agent=ppo env=cartpole {ROLLOUTS} "
    f"agent.hidden=[3] updater.epochs=2 {_TUNE}",
}
TRACKED = f"{_HELD} callbacks=[hold,mlflow] steps=320 callbacks.checkpoint.every=128 log_every=16"
