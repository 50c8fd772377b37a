"""A card's typed skills as a protobuf service, and JSON values to and from its messages.

A schema is read as `facts`, from which `shaping` works out its `shapes`. Those get their names in `declaring`, and make
the card's `contract`, which `proto_file` writes out. `converting`, `results` and `samples` work on values, by shape.
"""
