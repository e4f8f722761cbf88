"""UNREAL's auxiliary tasks (Jaderberg et al. 2016)."""
