"""What the checks are built from: exercises, seeded cases, and ways to find a fault's cause."""

from minigrad.course.checking.case import Case, Unexplained, Wrong, details
from minigrad.course.checking.exercise import Exercise

__all__ = ["Case", "Exercise", "Unexplained", "Wrong", "details"]
