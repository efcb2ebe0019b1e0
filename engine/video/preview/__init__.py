"""A page that shows before and after, and sets the region."""
