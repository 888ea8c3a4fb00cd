"""The gRPC client: captioning, deploying and the state of each replica."""
