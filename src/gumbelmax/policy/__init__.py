"""What a new ranking policy would earn, from the logs of one that drew its slates by the race."""
