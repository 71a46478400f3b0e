"""A simulated animal to rehearse on."""
