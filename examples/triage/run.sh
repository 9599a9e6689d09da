#!/bin/sh
# Run, look, correct, compare. In an empty folder:
#   CALLBOARD_MODEL=anthropic:claude-sonnet-5-5 sh path/to/run.sh [ROWS]
# It pays for one request for each row (5,000 by default), and then for at most 50 more.
set -eu
here=$(dirname "$0")
rows=${1:-5000}
python3 "$here/tickets.py" "$rows" > tickets.csv

# Status 3 only says that some tasks failed. Their rows say why.
callboard run "$here/triage.js" --max-agents "$rows" --quiet || [ $? = 3 ]
callboard results --format csv --ordered > results.csv
first=$(callboard runs --json | grep -o 'run-[0-9a-f-]*' | head -n 1)

# The tickets that the model could not place. Without --only, the new prompt would go to every row.
wrong=$(callboard results | grep '"category":"other"' | grep -o 'ticket-[0-9]*' | head -n 50)
[ -n "$wrong" ] || { echo 'Every ticket has a category.'; exit; }
callboard resume --script "$here/better.js" $(printf -- '--only=%s ' $wrong) --quiet || [ $? = 3 ]
callboard results --format csv --ordered > corrected.csv

callboard compare "$first" last
