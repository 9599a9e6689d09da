"""A team's events, the state that is computed from them, and the views that users see."""
