"""Running in the foreground: showing a run's progress, prompting the user, and handling signals."""
