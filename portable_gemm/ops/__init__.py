"""Arrays in and out, kernel choice, and the launches that a call makes."""
