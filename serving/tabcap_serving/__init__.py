"""The stages of the service, run in process or inside Triton."""
