"""One typed `Settings`, layered from a file, the environment and arguments."""
