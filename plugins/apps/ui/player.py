"""The agent playing, with a slider over its checkpoints."""

from pathlib import Path

from nicegui import ui

import runner

from .root import Root
from .widgets import Problem, box, button, icon_button, picture, show
from .workers import films


class Player:
    """It makes the run's env, which is code that the run names. So it does nothing until it is asked to."""

    def __init__(self, root: Root, run: runner.RunFolder) -> None:
        self.root, self.run = root, run
        self.files: list[Path] = []
        self.episode = 0
        self.wanted: tuple[Path, int] | None = None
        self.rendering = False
        #: True while the slider is moved by `refresh`, and not by a person.
        self.following = False
        with box("screen"):
            self.film = picture("The agent playing")
            self.starter = button("Watch it play", "play_arrow", self.play, "unelevated")
            self.waiting = ui.label("It can be watched from its first checkpoint on.").classes("muted")
            self.spinner = ui.spinner(size="lg").classes("over")
        self.spinner.visible = False
        with box("slider-row") as self.controls:
            self.slider = ui.slider(min=0, max=0, value=0).props("markers snap aria-label=Checkpoint")
            self.slider.on_value_change(self.on_slide)
            self.position = ui.label().classes("position")
            icon_button("Another episode", "casino", self.play_another)
        self.caption = ui.label().classes("muted caption")
        self.problem = Problem()
        self.refresh()

    def refresh(self) -> None:
        """The slider follows the newest policy until one is played, and then stays on that."""
        files = self.root.policies(self.run)
        if files != self.files:
            chosen = self.files[self.slider.value] if self.files and (self.film.visible or self.rendering) else None
            self.files, self.following = files, True
            self.slider.props["max"] = max(len(files) - 1, 0)
            self.slider.value = files.index(chosen) if chosen in files else self.slider.props["max"]
            self.following = False
            self._name_position()
        self.controls.visible, self.waiting.visible = bool(files), not files
        self.starter.visible = bool(files) and not self.film.visible and not self.rendering

    def on_slide(self) -> object:
        self._name_position()
        return None if self.following else self.play()

    async def play_another(self) -> None:
        self.episode += 1
        await self.play()

    async def play(self) -> None:
        """Of the positions that a drag passes while a film is being made, only the last is played."""
        self.wanted = (self.files[self.slider.value], self.episode)
        if self.rendering:
            return
        self.rendering, self.spinner.visible, self.starter.visible = True, True, False
        while self.wanted:
            (file, episode), self.wanted = self.wanted, None
            with self.problem.catching():
                made = await films.call("episode", file, self.run.record.get("working_dir", "."), episode)
                show(self.film, made["film"])
                self.caption.text = made["caption"]
        self.rendering = self.spinner.visible = False

    def _name_position(self) -> None:
        step = self.files[self.slider.value].stem.removeprefix("policy-") if self.files else ""
        self.position.text = f"step {int(step):,}" if step.isdigit() else "latest"
