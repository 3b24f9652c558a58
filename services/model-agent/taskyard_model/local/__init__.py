"""A small open model that runs in this process, on the CPU.

It runs on onnxruntime, which the router needs anyway. `convert.py` builds the graph from the maker's safetensors, since
the exporters need PyTorch, and llama.cpp's Python package needs a compiler. llguidance holds each token to the tool's
schema. The JSON's fixed parts, and a guess that a value goes on as the request does, share a pass with the token before
them.
"""
