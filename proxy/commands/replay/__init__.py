"""`truestream replay`: showing a recording, and running it again."""
