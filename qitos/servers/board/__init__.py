"""The web viewer: a JSON API over history and the cluster, and one page that draws it."""
