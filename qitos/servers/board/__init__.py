"""The board: a JSON API over the service, and one page that draws it."""
