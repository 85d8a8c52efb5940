"""The steps for resting state, induced changes and seizures, and their report sections."""
