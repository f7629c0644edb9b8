"""Each module here turns a finished IR function into something that runs."""
