"""Stand-ins for what many clusters have installed. Each talks only to the API server, and lives for one test."""
