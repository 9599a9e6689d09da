"""The Semaphore actor, which grants slots and write scopes."""
