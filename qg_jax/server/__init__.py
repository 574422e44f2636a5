"""`qg-jax serve`: the web page, and the JSON API behind it."""
