"""The worker of a runtime's trial, and the templates of the module that it shares with exports."""
