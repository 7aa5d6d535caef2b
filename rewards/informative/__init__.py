"""The default reward, and what it needs: stubs, and the values that a model is shown."""
