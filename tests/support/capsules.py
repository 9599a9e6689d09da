"""Capsules and catalog files for tests."""

import json

from .runs import wf


def capsule(name="sample", source=None, **manifest):
    return {
        "format": "dsh.workflow",
        "version": 1,
        "workflowApiVersion": 1,
        "minDshVersion": "0.1.0",
        "manifest": {
            "name": name,
            "description": "A sample",
            "phases": ["work"],
            "readOnly": False,
            "maxAgents": 8,
            "maxConcurrency": 4,
            "patterns": ["fan-out-and-synthesize"],
        }
        | manifest,
        "source": source or wf("return 'sample'"),
    }


def shelve(home, content, filename=None):
    """Put a capsule or a script's text in `home`'s workflows folder."""
    path = home / "workflows" / (filename or f"{content['manifest']['name']}.workflow.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path
