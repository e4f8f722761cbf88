"""Shell completion. Hydra's own knows neither the commands nor the settings that live in dataclasses."""
