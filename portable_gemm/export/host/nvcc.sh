# Runs nvcc, and fails where it has moved sums that wgmma was still writing. It reports that only
# as a note, but such code has given wrong sums on an H100.
log=$("$@" --ptxas-options=-v 2>&1) || { printf '%s\n' "$log" >&2; exit 1; }
case $log in *"warpgroup.wait is injected"*)
  printf '%s\n' "$log" "error: this nvcc moved sums that wgmma was still writing; the target sm80 avoids wgmma" >&2
  exit 1
esac
