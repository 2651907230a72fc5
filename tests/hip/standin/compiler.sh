#!/bin/sh
# A stand-in for a HIP compiler: it builds for the emulator. Words between @ signs are filled in.
set -eu
while [ $# -gt 0 ]; do
  case $1 in
    --version) echo "stand-in compiler @PRELUDE@"; exit ;;
    --offload-arch=*) architecture=${1#*=} ;;
    -o) output=$2; shift ;;
    -x) shift ;;
    -*) ;;
    *) source=$1 ;;
  esac
  shift
done
if [ "$architecture" != "@ARCHITECTURE@" ]; then
  echo "error: unknown architecture $architecture"
  exit 1
fi
threads=$(sed -nE 's/^PG_(RESIDENT_)?KERNEL\(([^,]*)(,.*)?\) void .*/\2/p' "$source")
cat "@PRELUDE@" "$source" - <<END | c++ -x c++ @FLAGS@ - -o "$output"
PG_EMU_ENTRY(pg::portable_gemm)
#pragma GCC visibility pop
extern "C" const char standin_architecture[] = "$architecture";
namespace pg { extern "C" const int standin_threads = $threads; }
END
