"""Plants faults in generated source, to prove that the checks see them."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import portable_gemm as pg
from portable_gemm.description.target import find_target
from portable_gemm.runtime.emulator import EmulatorRuntime


@contextmanager
def planted(target, right, wrong):
    """Inside, `target`'s kernels have the text `wrong` in place of `right`."""
    compile_program, changed = EmulatorRuntime.compile, []

    def compile_changed(runtime, program):
        changed.append(right in program.source)
        return compile_program(
            runtime, replace(program, source=program.source.replace(right, wrong))
        )

    # Targets compare by identity, so a copy shares no loaded kernel with other tests.
    copy = replace(find_target(target))
    with pg.use(target=copy), mock.patch.object(EmulatorRuntime, "compile", compile_changed):
        yield
    assert any(changed), f"no kernel holds {right!r}"
