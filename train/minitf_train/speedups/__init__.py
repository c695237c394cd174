"""Ways to learn more in a minute. They change how a model is trained, and the saved model is an ordinary one."""
