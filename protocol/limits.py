"""Fixed limits on input. docs/reference.md states them."""

MIB = 1024 * 1024

MAX_SCRIPT_BYTES = 4 * MIB
MAX_VALUE_BYTES = 32 * MIB
"""For the JSON of one value: args, a call's arguments, an agent's answer, a script's result."""
MAX_DEPTH = 200
"""The deepest nesting of arrays and objects in one value."""
MAX_FILE_BYTES = 8 * MIB
"""For a file that `readFile` or a file tool reads whole."""
MAX_ROWS = 500_000
"""For `readRows`, whose file and rows are also within `MAX_VALUE_BYTES`."""
MAX_IMAGE_FILE_BYTES = 32 * MIB
MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGES = 20
"""For a task's `images`, and for one result of a tool."""
MAX_SUMMARY_CHARS = 50_000
MAX_CATALOG_ENTRIES = 1000
"""The most entries in a listing. Workflows beyond them still run by name."""
MAX_REQUEST_BYTES = MIB
"""For the body of a request to the workbench."""
