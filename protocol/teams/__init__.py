"""A team's facts, the state that they fold into, and how users see it."""
