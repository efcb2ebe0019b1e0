"""Loads a model, and opens it on the backend and in the precision that suit this machine."""
