"""Messages, events, settings, errors, the folds from events to state, and the ports. No I/O."""
