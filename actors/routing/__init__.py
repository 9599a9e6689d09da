"""From the options that a task asks for to the set-up that its child gets."""
