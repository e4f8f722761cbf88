"""Runner's messages are written for a terminal. Here their advice becomes what the page offers in its place."""

import re

#: How a sentence of advice begins. Any other may hold a cause, or the user's own text.
_ADVICE = re.compile(r"\s*(To|For|See|Use|Add|Run|Make|Give|Choose|Repeat|Score|Order|Let|Its own|report):? ")
#: Advice that has one of these is replaced, by the first that fits.
_IN_PLACE_OF = {
    r"runner (record|rank)\b": "Games are played, ranked and deleted under Teach.",
    r"\bkeys\.\w+=": "The page plays envs that have built-in keys or at most ten actions.",
    r"add -m\b": "To try each, choose Sweep.",
    r"To search it: runner tune": "To search it, choose Search.",
    r"--metric (\S+)": r"To draw all on the evaluation env, choose \1.",
    r"(run's own|their) commands?": "Start again from the form.",
    r"\brunner \S|fresh=true|\brun_dir\b|\broot=| --[a-z]": "",
}


def for_page(message: str) -> str:
    message = re.sub(r"(?<= )run the same command( again| to resume| without fresh=true)?", "press Resume", message)
    lines = []
    for line in message.splitlines():
        kept = [_replaced(it) if _ADVICE.match(it) else it for it in re.split(r"(?<=[.?]) (?=[A-Z])", line)]
        lines += [" ".join(filter(None, kept))] if any(kept) or not line else []
    return "\n".join(lines)


def _replaced(sentence: str) -> str:
    for pattern, instead in _IN_PLACE_OF.items():
        if found := re.search(pattern, sentence):
            return found.expand(instead)
    return sentence
