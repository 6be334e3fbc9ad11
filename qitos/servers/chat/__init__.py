"""`qitos serve`: methods and agents behind OpenAI's chat API."""
