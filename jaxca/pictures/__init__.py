"""Pictures of runs. Each can show several schedules side by side, from one start."""

from jaxca.pictures.time_courses import time_course
from jaxca.pictures.views import animation, snapshot, spacetime

__all__ = ["animation", "snapshot", "spacetime", "time_course"]
