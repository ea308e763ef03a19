"""Seeing and sharing the GPU: %gpu, hints, %%cpu and %park_gpu. magics.py is the way in."""
