"""Messages, events, settings, errors, the folds that compute state from events, and the ports. No I/O."""
