"""The use cases behind the command line and the web UI. They return typed results, which those front ends format."""
