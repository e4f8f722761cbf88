# As written, and with its placeholders filled in.
runner agent=ppo env=cartpole: runner agent=ppo env=cartpole
runner agent=sac env=pendulum updater.lr=3e-4: runner agent=sac env=pendulum updater.lr=3e-4
runner agent=ppo env=gym env.id=my_env.py:MyEnv: runner agent=ppo env=gym env.id=my_env.py:MyEnv
runner -m agent=ppo,dqn env=cartpole seed=0,1,2,3,4: runner -m agent=ppo,dqn env=cartpole seed=0,1,2,3,4
runner report runs: runner report runs
runner new-plugin my_algo: runner new-plugin my_algo
runner ui: runner ui
runner list updater trpo: runner list updater trpo
runner ARGUMENTS...: runner seed=1
? runner agent=ppo env=CartPole-v1 env.copies=4 updater.horizon=128 updater.entropy=0.01 seed=1 steps=100_000 preset=none agent.normalise=false reward.env.scale=false
: runner agent=ppo env=CartPole-v1 env.copies=4 updater.horizon=128 updater.entropy=0.01 seed=1 steps=100_000 preset=none agent.normalise=false reward.env.scale=false
runner check env=my_env.py:MyEnv: runner check env=my_env.py:MyEnv
runner eval RUN: runner eval runs/default/ppo-cartpole-0/seed-0
runner play RUN: runner play runs/default/ppo-cartpole-0/seed-0
runner export RUN: runner export runs/default/ppo-cartpole-0/seed-0
runner -m agent=ppo,a2c,dqn env=cartpole,acrobot seed=0,1,2,3,4 steps=100_000: runner -m agent=ppo,a2c,dqn env=cartpole,acrobot seed=0,1,2,3,4 steps=100_000
runner eval RUN seed=1000 evaluator.episodes=100: runner eval runs/default/ppo-cartpole-0/seed-0 seed=1000 evaluator.episodes=100
runner agent=ppo env=cartpole updater.lr=1e-3 seed=3: runner agent=ppo env=cartpole updater.lr=1e-3 seed=3
runner my_experiment.yaml seed=4: runner my_experiment.yaml seed=4
runner callbacks=[progress]: runner 'callbacks=[progress]'
runner +callbacks=export: runner +callbacks=export
runner '~callbacks=mlflow': runner '~callbacks=mlflow'
runner callbacks.checkpoint.every=30s: runner callbacks.checkpoint.every=30s
runner env=remote.py:Remote 'env.kwargs.token=${oc.env:SIM_TOKEN}': runner env=remote.py:Remote 'env.kwargs.token=${oc.env:SIM_TOKEN}'
runner --help: runner --help
runner list updater ppo: runner list updater ppo
runner KEY=VALUE... --cfg job: runner seed=1 --cfg job
runner KEY=VALUE... --info defaults: runner seed=1 --info defaults
runner pause cartpole: runner pause cartpole
runner resume cartpole: runner resume cartpole
runner stop --all: runner stop --all
runner pause RUN...: runner pause runs/default/ppo-cartpole-0/seed-0
runner stop RUN...: runner stop runs/default/ppo-cartpole-0/seed-0
runner resume RUN...: runner resume runs/default/ppo-cartpole-0/seed-0
runner pause --all runs/my_study: runner pause --all runs
runner experiment=rnd_minigrid: runner experiment=rnd_minigrid
runner agent=dqn env=mountaincar reward=[env,curiosity] reward.curiosity.weight=0.05: runner agent=dqn env=mountaincar 'reward=[env,curiosity]' reward.curiosity.weight=0.05
runner list reward rnd: runner list reward rnd
runner experiment=doorkey_curriculum: runner experiment=doorkey_curriculum
runner experiment=horde_walk: runner experiment=horde_walk
runner agent=ppo env=cartpole aux=[horde] evaluators=[predictions]: runner agent=ppo env=cartpole 'aux=[horde]' 'evaluators=[predictions]'
runner list cumulant feature: runner list cumulant feature
runner experiment=unreal_pixels: runner experiment=unreal_pixels
runner play cartpole: runner play cartpole
runner play cartpole --video cartpole.mp4 --episodes 3: runner play cartpole --video cartpole.mp4 --episodes 3
runner play RUN/checkpoints/best.safetensors seed=7 env.max_episode_steps=1000: runner play runs/default/ppo-cartpole-0/seed-0/checkpoints/best.safetensors seed=7 env.max_episode_steps=1000
runner export cartpole --onnx policy.onnx: runner export cartpole --onnx policy.onnx
runner export cartpole --mlflow: runner export cartpole --mlflow
runner export cartpole --register balancer: runner export cartpole --register balancer
runner agent=ppo env=cartpole +callbacks=export callbacks.mlflow.register=balancer: runner agent=ppo env=cartpole +callbacks=export callbacks.mlflow.register=balancer
runner export RUN --onnx FILE: runner export runs/default/ppo-cartpole-0/seed-0 --onnx policy.onnx
runner export RUN --register NAME: runner export runs/default/ppo-cartpole-0/seed-0 --register other
runner check env=my_env.py:MyEnv env.max_episode_steps=50: runner check env=my_env.py:MyEnv env.max_episode_steps=50
runner agent=ppo env=my_env.py:MyEnv env.max_episode_steps=50 env.kwargs.stride=0.25: runner agent=ppo env=my_env.py:MyEnv env.max_episode_steps=50 env.kwargs.stride=0.25
runner list env gym: runner list env gym
runner check env=...: runner check env=cartpole
runner experiment=two_behaviours: runner experiment=two_behaviours
runner experiment=tictactoe_self_play: runner experiment=tictactoe_self_play
runner experiment=mappo_spread: runner experiment=mappo_spread
runner eval RUN evaluator=versus evaluator.opponent=OTHER_RUN evaluator.explore=true: runner eval runs/default/ppo-cartpole-0/seed-0 evaluator=versus evaluator.opponent=runs/default/ppo-cartpole-0/seed-0 evaluator.explore=true
runner list coach self_play: runner list coach self_play
runner experiment=tictactoe_self_play seed=10: runner experiment=tictactoe_self_play seed=10
runner sync: runner sync
runner sync runs/my_study --uri http://HOST:5000: runner sync runs --uri sqlite:///other.db
runner sync ROOT: runner sync runs
runner agent=ppo env=cartpole plugins=[enough.py] +callbacks=enough callbacks.enough.good=100: runner agent=ppo env=cartpole 'plugins=[enough.py]' +callbacks=enough callbacks.enough.good=100
runner -m agent=AGENT env=TASK: runner -m agent=ppo env=cartpole
runner agent=ppo env=acrobot steps=2e6 continue_from=runs/default/ppo-acrobot-HASH/seed-0: runner agent=ppo env=acrobot steps=2e6 continue_from=runs/default/ppo-cartpole-0/seed-0
runner eval cartpole evaluator.episodes=100: runner eval cartpole evaluator.episodes=100
runner eval RUN/checkpoints/best.safetensors seed=7 --json: runner eval runs/default/ppo-cartpole-0/seed-0/checkpoints/best.safetensors seed=7 --json
runner RUN/config.yaml run_dir=OTHER: runner runs/default/ppo-cartpole-0/seed-0/config.yaml run_dir=other
runner resume RUN: runner resume runs/default/ppo-cartpole-0/seed-0
runner status: runner status
runner -m 'seed=range(20)' launcher=ray: runner -m 'seed=range(20)' launcher=ray
runner -m 'seed=range(20)' launcher=ray launcher.address=HEAD:6379 launcher.gpus=0.25 root=/shared/runs: runner -m 'seed=range(20)' launcher=ray launcher.address=127.0.0.1:6379 launcher.gpus=0.25 root=runs
runner -m 'seed=range(20)' launcher=slurm launcher.partition=gpu launcher.time=4h device=cuda root=/shared/runs: runner -m 'seed=range(20)' launcher=slurm launcher.partition=gpu launcher.time=4h device=cuda root=runs
runner -m sweep.yaml: runner -m sweep.yaml
runner status [ROOT] [--json]: runner status runs --json
runner list launcher NAME: runner list launcher local
runner env=vector env.id=CartPole-v1: runner env=vector env.id=CartPole-v1
runner env=vector env.id=Acrobot-v1 env.mode=async env.autoreset=same_step: runner env=vector env.id=Acrobot-v1 env.mode=async env.autoreset=same_step
runner env=vector env.id=my_batch.py:MyVectorEnv: runner env=vector env.id=my_batch.py:MyVectorEnv
runner env=envpool env.id=Pong-v5 env.threads=4: runner env=envpool env.id=Pong-v5 env.threads=4
runner list env: runner list env
runner record env=pendulum demos=games episodes=30: runner record env=pendulum demos=games episodes=30
runner rank games: runner rank games
runner agent=ppo env=pendulum reward=[trex] reward.trex.demos=games: runner agent=ppo env=pendulum 'reward=[trex]' reward.trex.demos=games
runner agent=bc env=cartpole trainer.demos=games run_dir=clone: runner agent=bc env=cartpole trainer.demos=games run_dir=clone
runner agent=ppo env=cartpole init_from=clone: runner agent=ppo env=cartpole init_from=clone
runner agent=ppo env=cartpole reward=[gail] reward.gail.demos=games: runner agent=ppo env=cartpole 'reward=[gail]' reward.gail.demos=games
runner record env=NAME demos=DIR episodes=N by=WHO: runner record env=cartpole demos=games episodes=1 by=random
runner record --help: runner record --help
runner rank DIR: runner rank games
runner rank DIR --terminal: runner rank games --terminal
runner rank DIR --by return: runner rank games --by return
runner rank DIR --reverse: runner rank games --reverse
runner rank DIR --show: runner rank games --show
runner list reward trex: runner list reward trex
runner tune agent=ppo env=acrobot steps=100_000 'updater.lr=tag(log,interval(1e-5,1e-2))' updater.gamma=0.98,0.99: runner tune agent=ppo env=acrobot steps=100_000 'updater.lr=tag(log,interval(1e-5,1e-2))' updater.gamma=0.98,0.99
? runner tune agent=ppo env=cartpole steps=40_000 updater.lr=1e-7 'updater.lr=tag(log,interval(1e-7,1e-2))' tune.trials=8 tune.seeds=2
: runner tune agent=ppo env=cartpole steps=40_000 updater.lr=1e-7 'updater.lr=tag(log,interval(1e-7,1e-2))' tune.trials=8 tune.seeds=2
runner tune tune.method=pbt tune.trials=8 tune.rungs=10 steps=200_000 'updater.lr=tag(log,interval(1e-5,1e-2))': runner tune tune.method=pbt tune.trials=8 tune.rungs=10 steps=200_000 'updater.lr=tag(log,interval(1e-5,1e-2))'
runner tune --help: runner tune --help
runner best.yaml: runner best.yaml
runner resume --all: runner resume --all
runner new-plugin demo: runner new-plugin demo
runner agent=demo env=cartpole: runner agent=demo env=cartpole
runner list agent demo: runner list agent demo
runner agent=demo env=cartpole updater.floor=-0.5: runner agent=demo env=cartpole updater.floor=-0.5
runner check agent=demo: runner check agent=demo
runner -m agent=demo,ppo env=cartpole seed=0,1,2,3,4 steps=50_000 study=demo: runner -m agent=demo,ppo env=cartpole seed=0,1,2,3,4 steps=50_000 study=demo
runner report runs/demo: runner report runs
runner check agent=esarsa plugins=[esarsa.py]: runner check agent=esarsa 'plugins=[esarsa.py]'
runner agent=esarsa env=cartpole plugins=[esarsa.py] updater.warmup=100: runner agent=esarsa env=cartpole 'plugins=[esarsa.py]' updater.warmup=100
runner check agent=mappo env=NAME: runner check agent=mappo env=simple_spread
runner export RUN --onnx policy.onnx: runner export runs/default/ppo-cartpole-0/seed-0 --onnx policy.onnx
runner agent=pqn env=cartpole: runner agent=pqn env=cartpole
runner check agent=pqn: runner check agent=pqn
