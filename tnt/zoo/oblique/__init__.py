"""Trees whose gates mix all their inputs."""
