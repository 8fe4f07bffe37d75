"""One problem for an agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rewards.grader import Grader


@dataclass(frozen=True)
class Task:
    task_id: str
    prompt: str
    grader: Grader[Any]
    solution: str | None = None
    """A reference answer, which the agent never sees."""
    image: str | None = None
    agent: str | None = None
    """Replaces the run's agent for this task."""
    reset_args: Mapping[str, Any] = field(default_factory=dict)
    """Given to the agent's environment, alike for all episodes of a group."""
