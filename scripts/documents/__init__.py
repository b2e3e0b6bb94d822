"""Documents of known text, and the checks of how Sampan reads them."""
