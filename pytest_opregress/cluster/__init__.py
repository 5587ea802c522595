"""What a test asks of its cluster, and the interfaces of the platforms and add-ons that provide it."""
