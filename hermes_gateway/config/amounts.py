"""Types for numbers in config.yaml, each with the range that it must keep to."""

from typing import Annotated

from msgspec import Meta

#: A whole number of at least 1.
Count = Annotated[int, Meta(ge=1)]
#: A whole number that may be 0.
Allowance = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0)]
#: A fraction above 0, up to 1.
Share = Annotated[float, Meta(gt=0, le=1)]
