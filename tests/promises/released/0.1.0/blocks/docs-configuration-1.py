import runner

run = runner.train("agent=ppo", "env=cartpole", "steps=50_000")
print(run.dir, run.record["eval"]["mean"], run.curve("episode/return")[-1])
