"""One module for each adapter class, so that a hook which walks this package meets each class once."""
