"""The shape of each record, to and from the shapes on the wire."""
