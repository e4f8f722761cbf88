"""Shell completion.

Hydra's own knows neither the commands nor the settings that live in dataclasses. argcomplete ends a word with a space
unless its last character is one of `=/:`, which breaks `callbacks.checkpoint.` and `[a,b]`. It also needs the live
parser at each Tab, and importing `runner eval` or a part takes over a second.
"""
