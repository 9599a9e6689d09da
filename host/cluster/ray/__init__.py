"""The transport on Ray. Only `driver`, a subprocess, and its `nodes` import Ray; the host never does."""
