"""An instance's life: whether it may start, its loading, its status, its retries and its end."""
