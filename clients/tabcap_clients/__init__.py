"""The gRPC client, and the change reports built on any captioner."""
