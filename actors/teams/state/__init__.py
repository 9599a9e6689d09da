"""What a team's tools and its scheduling share: its context, inboxes and effects."""
