"""The coordinator's routes: a `router` in each module, which `app.py` serves."""
