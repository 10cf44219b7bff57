"""Pretrains a CNN on a dataset together with synthetic photographs of a catalogue of drawings."""
