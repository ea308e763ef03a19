#!/bin/sh
# Usage: wheel.sh WORK DIST
# Builds the source package, and from that a wheel that needs nothing but glibc 2.28 and Python.
# Zig's compiler can aim at an older glibc than this machine's, and links its C++ runtime statically.
set -eu

work=$1 dist=$2
glibc_minor=28
"$PYTHON" -m venv "$work/tools"
PATH=$work/tools/bin:$PATH
python -m pip install --quiet auditwheel build cmake patchelf ziglang==0.15.2
zig=$(python -c 'import ziglang; print(ziglang.__path__[0])')

for compiler in cc c++; do
    cat >"$work/$compiler" <<END
#!/bin/sh
exec "$zig/zig" $compiler -target $(uname -m)-linux-gnu.2.$glibc_minor "\$@"
END
    chmod +x "$work/$compiler"
done
export CC="$work/cc" CXX="$work/c++"

libraries=$work/libraries
[ "$libraries/licenses/zig" -nt runtime/packaging/libraries.sh ] || {
    sh runtime/packaging/libraries.sh "$libraries"
    mkdir "$libraries/licenses/zig"
    cp "$zig/LICENSE" "$libraries/licenses/zig"
    cp "$zig/lib/libcxx/LICENSE.TXT" "$libraries/licenses/zig/LICENSE-LLVM"
}

rm -rf "$work/plain"
AFRESH_LICENSES="$libraries/licenses" CFLAGS=-O2 CPPFLAGS="-isystem $libraries/include" \
    LDFLAGS="-s -L$libraries/lib" LDLIBS=-lc++ python -m build --outdir "$work/plain"
auditwheel repair --only-plat --plat "manylinux_2_${glibc_minor}_$(uname -m)" --wheel-dir "$dist" \
    "$work"/plain/*.whl
cp "$work"/plain/*.tar.gz "$dist"
