"""The `auto` method, with one module per stage. `pipeline` joins them."""
