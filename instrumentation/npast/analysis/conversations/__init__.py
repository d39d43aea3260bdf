"""Link each generation to the turn that it continues, and say what its parts are."""
