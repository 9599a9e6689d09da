"""Prints a CSV of made-up support tickets: `python tickets.py 5000`. Every hundredth is hard to place."""

import csv
import sys

USUAL = (
    "The invoice for order {} has the wrong amount.",
    "The parcel with order {} is late, and tracking shows nothing.",
    "Since I placed order {}, my password does not work.",
)
HARD = "My bank has opened a dispute about order {}."

writer = csv.writer(sys.stdout)
writer.writerow(["id", "text"])
for number in range(1, int(sys.argv[1]) + 1):
    text = USUAL[number % len(USUAL)] if number % 100 else HARD
    writer.writerow([number, text.format(number)])
