"""Services: their hosts lined up by time, their labels, and what is predicted for them."""
