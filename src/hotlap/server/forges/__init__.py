"""GitHub and Gitea, as the server talks to them: webhooks in, commit statuses out."""
