"""Drive agents over the Agent Client Protocol. Imported only once an agent has something to do."""
