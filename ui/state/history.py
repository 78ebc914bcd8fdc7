"""Undo and redo of the clicks that replace or remove work."""

from dataclasses import dataclass

from bsscore.util.limits import get_limits
from ui.server.memory import find_buffers
from ui.state.method_entry import MethodEntry
from ui.state.recording import RecordingState

MAX_CHECKPOINTS = 20
_MAX_BUDGET_FRACTION = 1 / 8  # of the memory budget, for the checkpoints of one workspace


@dataclass(frozen=True)
class Checkpoint:
    """The state before `action`, such as "remove IVA". recording: None if the action leaves it unchanged."""

    action: str
    entries: list[MethodEntry]
    recording: RecordingState | None


class History:
    """Two stacks of checkpoints, the latest last."""

    def __init__(self) -> None:
        self.undo_stack: list[Checkpoint] = []
        self.redo_stack: list[Checkpoint] = []

    def push(self, checkpoint: Checkpoint) -> None:
        """Add `checkpoint`, and drop the oldest ones beyond the limits on their count and memory."""
        self.redo_stack.clear()
        self.undo_stack.append(checkpoint)
        max_bytes = _MAX_BUDGET_FRACTION * get_limits().memory_bytes
        del self.undo_stack[:-MAX_CHECKPOINTS]
        while len(self.undo_stack) > 1 and sum(find_buffers(self.undo_stack).values()) > max_bytes:
            del self.undo_stack[0]
