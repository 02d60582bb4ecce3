"""Reading command lines, to decide where they run and what a person is asked."""
