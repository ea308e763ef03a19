"""The visual debugger: Jupyter's debug_request, on the engine that debugpy brings, pydevd.

kernel/jupyter/debugger.h says how requests get here. Only `on_demand` and `set_up` are imported
before a client makes one.
"""
