"""What surrounds the lessons: their data, the exercises' checks, and the command line."""

from minigrad.course.feedback import CheckFailed, check, hint, once_passed, progress

__all__ = ["CheckFailed", "check", "hint", "once_passed", "progress"]
