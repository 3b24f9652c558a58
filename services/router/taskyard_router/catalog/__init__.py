"""The catalog as the router uses it: capabilities by name, and an index of what their manifests say."""
