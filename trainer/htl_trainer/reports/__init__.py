"""What training and evaluation tell the user: on the terminal, and as an HTML page."""
