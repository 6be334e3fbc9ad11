"""What can be done to runs and evaluations, each written once. Commands and clients adapt it."""
