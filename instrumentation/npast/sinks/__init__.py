"""Where generations go, besides the store and the terminal."""
