"""The plugin itself comes in through its entry point, so it must not be listed here."""

pytest_plugins = ["pytester"]
