"""What is particular to GitHub and Gitea: statuses, check runs, the App, and payloads."""
