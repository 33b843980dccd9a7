"""The implementations of `DataSource`, one to a module, and the factory that selects among them."""
