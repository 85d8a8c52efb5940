"""Forward operators, and the transforms that priors act on."""
