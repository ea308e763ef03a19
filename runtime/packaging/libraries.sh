#!/bin/sh
# Usage: CC=... CXX=... libraries.sh PREFIX
# Builds static ZeroMQ, libsodium and cJSON from this machine's distribution's source packages, which
# apt verifies, and gathers their licences. The binary packages would bring Kerberos and a new glibc.
set -eu

prefix=$1
work=$prefix/work
rm -rf "$prefix"
mkdir -p "$work/lists/partial" "$prefix/include/cjson" "$prefix/lib" "$prefix/licenses"
cd "$work"

apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
    'Created-By: Packages' "Origin: $(lsb_release -is)" "Release: $(lsb_release -cs)" |
    sort -u >sources.list
apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" "$@"
}
apt update
apt source zeromq3 libsodium cjson xxhash

export CFLAGS='-O2 -fPIC' CXXFLAGS='-O2 -fPIC'
jobs=-j$(nproc)

(cd libsodium-*/ && autoreconf -i && ./configure -q --prefix="$prefix" --disable-shared \
    --disable-dependency-tracking && make -s "$jobs" -C src install)

cmake -S zeromq3-*/ -B zeromq --log-level=ERROR -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DBUILD_SHARED=OFF -DBUILD_TESTS=OFF -DWITH_DOCS=OFF \
    -DENABLE_DRAFTS=OFF -DENABLE_WS=OFF -DWITH_TLS=OFF -DWITH_LIBBSD=OFF -DENABLE_PRECOMPILED=OFF \
    -DENABLE_CURVE=ON -DWITH_LIBSODIUM=ON -DWITH_LIBSODIUM_STATIC=ON \
    -DSODIUM_INCLUDE_DIRS="$prefix/include" -DSODIUM_LIBRARIES="$prefix/lib/libsodium.a"
make -s "$jobs" -C zeromq install

$CC $CFLAGS -c cjson-*/cJSON.c
ar rcs "$prefix/lib/libcjson.a" cJSON.o
cp cjson-*/cJSON.h "$prefix/include/cjson"
cp xxhash-*/xxhash.h "$prefix/include"

for source in zeromq3-*/ libsodium-*/ cjson-*/ xxhash-*/; do
    mkdir "$prefix/licenses/$source"
    find "$source" -maxdepth 1 \( -name 'LICENSE*' -o -name 'COPYING*' \) \
        -exec cp -t "$prefix/licenses/$source" {} +
done
