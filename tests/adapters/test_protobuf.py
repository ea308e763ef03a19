"""Protobuf's pools, descriptors and classes that are made at run time, and parts of messages."""

import pytest

from frameworks import crash, reset

IMPORTS = """
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2
def schema(name):
    file = descriptor_pb2.FileDescriptorProto(name=f"{name}.proto", package=name)
    run = file.message_type.add(name="Run")
    run.field.add(name="steps", number=1, type="TYPE_INT32", label="LABEL_REPEATED")
    run.field.add(name="solver", number=2, type="TYPE_MESSAGE", type_name="Solver")
    run.nested_type.add(name="Solver").field.add(name="rate", number=1, type="TYPE_INT32")
    run.enum_type.add(name="Kind").value.add(name="PLAIN", number=0)
    return file
def class_of(pool, name): return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
"""


@pytest.mark.parametrize("event", [reset, crash])
def test_pools_and_classes(kernel, event):
    kernel.run(IMPORTS + "early = descriptor_pool.DescriptorPool()")
    kernel.make_unclean()
    kernel.run("""
late, default = descriptor_pool.DescriptorPool(), descriptor_pool.Default()
for pool in early, late, default: pool.Add(schema("used")); pool.Add(schema("unused"))
Run = class_of(late, "used.Run"); Run.describe = lambda self: list(self.steps)
run, solver = Run(steps=[1]), class_of(early, "used.Run.Solver")(rate=2)
field, kind = Run.DESCRIPTOR.fields[1], Run.DESCRIPTOR.enum_types[0].values[0]""")
    for _ in range(2):
        event(kernel)
        kernel.make_unclean()
        assert kernel.value("run.describe(), solver.rate, kind.name") == ([1], 2, "PLAIN")
        assert kernel.value("type(run) is Run is class_of(late, 'used.Run')")
        assert kernel.value("field is Run.DESCRIPTOR.fields[1]")
    assert kernel.value("all(class_of(p, 'unused.Run') for p in (early, late, default))")


def test_a_pool_that_is_dropped_is_freed(kernel):
    kernel.run(IMPORTS + "import sys; pool = descriptor_pool.DescriptorPool()")
    before = kernel.value("sys.getrefcount(pool)")
    kernel.run("assert pool.Add(schema('lab'))")
    assert kernel.value("sys.getrefcount(pool)") == before


def test_a_generated_module_of_the_users(kernel):
    kernel.run(IMPORTS)
    (kernel.folder / "lab_pb2.py").write_text(f"""
from google.protobuf import descriptor_pool
from google.protobuf.internal import builder
DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(
    {kernel.value("schema('lab').SerializeToString()")!r})
builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "lab_pb2", globals())
""")
    kernel.make_unclean()
    kernel.run("import lab_pb2; run = lab_pb2.Run(solver=lab_pb2.Run.Solver(rate=3))")
    assert reset(kernel)["released"] == {}
    assert kernel.value("type(run) is lab_pb2.Run, run.solver.rate, run.PLAIN") == (True, 3, 0)
    assert kernel.value("lab_pb2.Run.Solver.__module__, lab_pb2.Run.Kind.Name(0)") == (
        *("lab_pb2", "PLAIN"),
    )


@pytest.mark.parametrize("is_in_host", [True, False])
def test_a_part_is_still_part_of_its_message(kernel, is_in_host):
    kernel.run(IMPORTS)
    if not is_in_host:
        kernel.make_unclean()
    kernel.run("""
settings = struct_pb2.Struct(); settings.update({"solver": {"rate": 1}})
solver = settings["solver"]
file = schema("lab"); fields, absent = file.message_type[0].field, file.options.features""")
    for rate in 2, 3:
        kernel.make_unclean()
        kernel.run(f"solver['rate'] = {rate}")
        assert reset(kernel)["released"] == {}
    kernel.run("solver['rate'] += 1; fields.add(); absent.enum_type = 1")
    assert kernel.value("settings['solver']['rate'], len(file.message_type[0].field)") == (4, 3)
    assert kernel.value("file.options.features.enum_type") == 1
