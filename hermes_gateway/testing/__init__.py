"""The test kit: a real gateway process between mock platforms and a scripted model."""
