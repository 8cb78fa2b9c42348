"""Where requests come from: a seeded generator, or the user's file."""
