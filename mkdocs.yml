# `mkdocs serve` shows the manual, and `mkdocs build` writes it to build/site. Neither it nor the site uses the network.
site_name: Runner
site_description: A fast reinforcement-learning experiment runner that never loses or changes a run.
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # it would come from a CDN
  navigation_depth: 3
hooks: [docs/site/hooks.py]
exclude_docs: |
  /site/hooks.py
  __pycache__/
not_in_nav: /examples/
extra_css: [site/style.css, site/code.css]
markdown_extensions:
  - codehilite: {guess_lang: false}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Start:
      - tutorial.md
      - From other tools: coming-from.md
      - glossary.md
  - Train:
      - configuration.md
      - runs.md
      - algorithms.md
      - trainers.md
      - tasks.md
      - envs.md
      - networks.md
      - python.md
  - Monitor and debug:
      - metrics.md
      - troubleshooting.md
      - trackers.md
      - control.md
      - web-page.md
  - Scale, compare and ship:
      - sweeps.md
      - tuning.md
      - distributed.md
      - comparing.md
      - paper.md
      - deploying.md
  - Harder tasks:
      - unity.md
      - many-agents.md
      - curricula.md
      - curiosity.md
      - teaching.md
      - demons.md
  - Extend:
      - your-algorithm.md
      - plugins.md
  - Benchmarks and promises:
      - speed.md
      - returns.md
      - promises.md
      - faults.md
  - Reference:
      - Keys and commands: reference.md
      - Python API: api.md
  - Project:
      - architecture.md
      - contributing.md
      - CHANGELOG.md
