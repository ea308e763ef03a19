"""Cells that must give the same messages on ipykernel and on afresh, in this order.

SET_UP runs once. CELLS run before a reset and again after it, and rely on what SET_UP made.
"""

SET_UP = [
    "import asyncio, contextvars, getpass, logging, multiprocessing, os, "
    "subprocess, sys, threading",
    "import inspect, time, warnings\nimport comm, ipywidgets as widgets",
    "from IPython.display import *\nfrom tqdm.auto import tqdm",
    "def double(x):\n    'Twice x.'\n    return 2 * x",
    "class Rich:\n    def _repr_html_(self): return '<b>é</b>'\n"
    "    def __repr__(self): return 'Rich'",
    "slider = widgets.IntSlider(3); moves = []\n"
    "slider.observe(lambda c: moves.append(c.new), 'value')",
    "%%writefile note.py\nanswer = 42",
    "%alias greet echo hello %s",
    "%precision 3",
    "from IPython.core.magic import register_line_magic\n"
    "@register_line_magic\ndef shout(line): return line.upper()",
]

RESULTS = [
    "1 + 1",
    "",
    "  \n",
    "# only a comment",
    "1 + 1;",
    "None",
    "x = 5\nx\nx + 1",
    "_ + 1",
    "3.14159265",
    "'é 漢 🐍 \\0'",
    "{n: list(range(30)) for n in range(3)}",
    "    indented = 1\n    indented",
    ">>> 2 + 3",
    "(walrus := 7)",
    "for i in range(2):\n    i",
    "from __future__ import annotations\ndef hinted(a: missing): pass\nhinted.__annotations__",
    "__name__, __doc__",
    "double(4), Rich()",
    "In[-1]",
    "print(inspect.getsource(double))",
]

STREAMS = [
    "print('out')",
    "print('err', file=sys.stderr)",
    "print('a', flush=True); print('b', file=sys.stderr, flush=True); print('c')",
    "print('no newline', end='')",
    "print('\\r10%', end=''); print('\\r20%', '\\x1b[31mred\\x1b[0m')",
    "for i in range(2000): print(i)",
    "sys.stdout.write('four')",
    "sys.stdout.write(b'bytes')",
    "sys.stdout.writelines(['a\\n', 'b\\n'])",
    "sys.stdout.isatty(), sys.stdout.encoding, sys.stdout.name, sys.stdout.writable()",
    "t = threading.Thread(target=print, args=('from a thread',)); t.start(); t.join()",
    "logging.getLogger('nb').warning('logged')",
    "warnings.warn_explicit('careful', UserWarning, 'somewhere.py', 1)",
    "import contextlib, io\n"
    "with contextlib.redirect_stdout(io.StringIO()) as s: print(1)\ns.getvalue()",
]

DISPLAYS = [
    "Rich()",
    "print('before'); display(Rich(), 2); print('after')",
    "Markdown('# title')",
    "Latex('$x^2$')",
    "JSON({'a': [1, None, 2.5]})",
    "SVG('<svg xmlns=\"http://www.w3.org/2000/svg\"/>')",
    "Image(b'\\x89PNG\\r\\n\\x1a\\n' + bytes(20), width=3)",
    "Javascript('1')",
    "display({'text/x-own': 'raw'}, raw=True, metadata={'k': 1})",
    "handle = display('old', display_id='one'); handle.update('new')",
    "print('gone'); clear_output(wait=True); print('stays')",
    "class Own:\n    def _ipython_display_(self): print('shown')\nOwn()",
    "pub = get_ipython().display_pub; taken = []\n"
    "pub.register_hook(taken.append); display(1); pub.unregister_hook(taken.append)\n"
    "taken[0]['content']",
]

ERRORS = [
    "1 / 0",
    "print('first'); undefined",
    "def broken(:",
    "if True:\nx = 1",
    "return 1",
    "try: {}['k']\nexcept KeyError as e: raise ValueError('é') from e",
    "raise KeyboardInterrupt",
    "sys.exit(3)",
    "assert 1 == 2, 'no'",
    "%no_such_magic",
    "double(None)",
    "import no_such_module",
]

MAGICS = [
    "!echo from a shell",
    "!exit 3\n_exit_code",
    "word = 'expanded'\n!echo {word} $word",
    "lines = !printf 'a\\nb\\n'\nlines",
    "%%bash\necho bash $((1 + 1))",
    "%%bash --out caught\necho caught",
    "caught",
    "%%bash\nexit 2",
    "%%capture held\nprint('held'); display(1)",
    "held.show()",
    "%%html\n<i>html</i>",
    "%env AFRESH_TEST=1",
    "%greet you",
    "%shout quiet",
    "%run note.py\nanswer",
    "%load note.py",
    "%less note.py",
    "%edit note.py",
    "%pinfo len",
    "str.join?",
    "r = %timeit -q -o -n 1 -r 2 double(1)\nr.repeat",
    "%who_ls Rich",
    "%pip --version",
    "%clear",
    "%xmode Plain",
    "1 / 0",
    "%xmode Context",
]

ASYNC = [
    "await asyncio.sleep(0.01, 'slept')",
    "async def numbers():\n    yield 1\n    yield 2\n[n async for n in numbers()]",
    "await asyncio.to_thread(double, 2)",
    "asyncio.get_running_loop().is_running()",
    "gate = asyncio.Event(); task = asyncio.create_task(gate.wait())",
    "gate.set()",
    "await task",
    "await asyncio.wait_for(asyncio.sleep(9), 0.01)",
    "p = await asyncio.create_subprocess_exec('echo', 'x', stdout=-1)\nawait p.communicate()",
]

PROMPTS = [
    "input('name? ')",
    "len(getpass.getpass('secret? '))",
]

WIDGETS = [
    "c = comm.create_comm('own', {'a': 1}, {'m': 2}, [b'\\0\\1'])\n"
    "c.send({'b': 2}, buffers=[b'x'])\nc.close()",
    "slider",
    "slider.value += 1\nmoves",
    "out = widgets.Output()\nwith out: print('inside')",
    "with out: 1 / 0",
    "widgets.Image(value=b'\\0\\1\\2').close()",
    "@widgets.interact(n=2)\ndef show(n): print(n)",
]

DETECTION = [
    "type(get_ipython()), 'IPKernelApp' in get_ipython().config, 'ipykernel' in sys.modules",
    "tqdm.__mro__[1].__name__",
    "import ipykernel.zmqshell\nisinstance(get_ipython(), ipykernel.zmqshell.ZMQInteractiveShell)",
    "ipykernel.__version__, os.path.exists(ipykernel.get_connection_file())",
    "from ipykernel.connect import get_connection_info, write_connection_file\n"
    "ipykernel.connect.get_connection_file()[0], type(get_connection_info(unpack=True)['key'])",
    "get_ipython().kernel.get_parent()['content']['code']",
    "get_ipython().kernel.do_complete('doub', 4)['matches']",
    "[os.environ[name] for name in ('TERM', 'PAGER', 'MPLBACKEND', 'FORCE_COLOR')]",
]

CELLS = RESULTS + STREAMS + DISPLAYS + ERRORS + MAGICS + ASYNC + PROMPTS + WIDGETS + DETECTION
