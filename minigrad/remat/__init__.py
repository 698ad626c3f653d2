"""Recomputation: `checkpoint`, which you place, and `sublinear`, which a planner places."""
