"""The command line. Heavy tools are imported inside the commands that use them."""
