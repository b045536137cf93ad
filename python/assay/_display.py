"""What the user sees while the program runs: its notes, its progress and its questions."""

import sys
from typing import TYPE_CHECKING, NoReturn

from ._error import Error

if TYPE_CHECKING:
    from tqdm import tqdm


def is_attended() -> bool:
    """Reports whether a person can answer a question, at a terminal or in a notebook."""
    return _in_notebook() or (sys.stdin is not None and sys.stdin.isatty())


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class Display:
    """Writes notes to standard error, above a progress bar unless `progress` is false."""

    def __init__(self, progress: bool = True) -> None:
        self.progress = progress
        self._bar: tqdm[NoReturn] | None = None
        self._notes: set[str] = set()

    def note(self, text: str) -> None:
        """Writes a line that stays."""
        self._notes.add(text)
        if self._bar is None:
            print(text, file=sys.stderr, flush=True)
        else:
            self._bar.write(text, file=sys.stderr)

    def warn(self, warnings: list[str]) -> None:
        """Writes those of a job's warnings that this display has not shown yet."""
        for line in (f"warning: {warning}" for warning in warnings):
            if line not in self._notes:
                self.note(line)

    def show(self, text: str, done: int, total: int) -> None:
        """Shows how far the work is. `total` is 0 for work of unknown size."""
        if not self.progress:
            return
        if self._bar is not None and (self._bar.total or 0) == total:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(done - self._bar.n)
            return
        from tqdm.auto import tqdm as new_bar  # Importing this takes a while in a notebook.

        self.clear()
        is_live = _in_notebook() or sys.stderr.isatty()
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}" if total else "{desc}"
        self._bar = new_bar(
            desc=text,
            initial=done,
            total=total or None,
            bar_format=layout,
            leave=False,
            miniters=0,
            mininterval=0.1 if is_live else 5,  # A log file keeps every state of the bar.
        )

    def clear(self) -> None:
        """Erases the progress bar."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def ask(self, question: str) -> str:
        """Returns the user's answer to a question."""
        self.clear()
        try:
            return input(question)
        except (EOFError, NotImplementedError) as error:  # A notebook may run unattended.
            raise Error("nobody answered, so nothing was done; yes=True skips this") from error
