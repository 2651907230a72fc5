"""The state of the whole process that a recorded run needs: random numbers, and TF32's setting.

Several runs may go on at once, and PyTorch is left as the user had it.
"""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from portable_gemm.frameworks.coverage import suggests_a_product
from portable_gemm.frameworks.torch.precision import tf32_allowed
from portable_gemm.frameworks.torch.unknown import tensor_leaves

_generator_lock = threading.RLock()
# The default generator's state, after any run's turn.
_left_behind = torch.empty(0, dtype=torch.uint8)


class _SharedSettings:
    """The first run to start sets them, and the last to end restores them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._restore = contextlib.ExitStack()
        self._runs, self._allows_tf32 = 0, False

    @contextlib.contextmanager
    def held(self, allows_tf32: bool, device: Any) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._runs or self._allows_tf32 == allows_tf32)
            if not self._runs:
                self._allows_tf32 = allows_tf32
                on_gpu = device.type == "cuda"
                self._restore.enter_context(tf32_allowed(allows_tf32, on_gpu))
                self._restore.enter_context(torch.random.fork_rng([device] if on_gpu else []))
            self._runs += 1
        try:
            yield
        finally:
            with self._changed:
                self._runs -= 1
                if not self._runs:
                    self._restore.close()
                    self._changed.notify_all()


settings = _SharedSettings()


class Noise:
    """A run's own random numbers. They are the same on every device, and in every float type."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._state = torch.Generator().manual_seed(seed).get_state()

    @contextlib.contextmanager
    def as_default(self, device: Any, follows_reseeding: bool = False) -> Iterator[None]:
        """The default generator stays at this state afterwards, for a model's other threads."""
        global _left_behind
        with _generator_lock:
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(self._seed)
            if not (follows_reseeding and _has_been_reseeded()):
                torch.set_rng_state(self._state)
            yield
            self._state = _left_behind = torch.get_rng_state()

    @staticmethod
    def is_drawn_by(operator: Any, named: Mapping[str, Any]) -> bool:
        """Attention and recurrent layers have the tag for their dropout, which is off."""
        is_aten = operator.namespace == "aten"
        is_random = is_aten and torch.Tag.nondeterministic_seeded in operator.tags
        has_own = named.get("generator") is not None
        return is_random and not has_own and not suggests_a_product(operator.__name__)

    def draw(self, operator: Any, given: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """On the CPU and in f32, and then converted."""
        like = next(iter(tensor_leaves(given)), torch.empty(0))
        dtype, device = named.get("dtype") or like.dtype, named.get("device") or like.device
        plain_given, plain_named = tree_map(_plain, (given, dict(named)))
        with self.as_default(torch.device("cpu"), follows_reseeding=True):
            result = operator(*plain_given, **plain_named)
        if "out" in named:
            return named["out"].resize_(result.shape).copy_(result)
        if operator.overloadpacket.__name__.endswith("_"):
            return like.copy_(_narrowed(result, like.dtype))
        return tree_map(lambda each: _narrowed(each, dtype).to(device), result)


def _has_been_reseeded() -> bool:
    state, fresh = torch.get_rng_state(), torch.Generator().manual_seed(torch.initial_seed())
    return torch.equal(state, fresh.get_state()) and not torch.equal(state, _left_behind)


def _narrowed(noise: Any, dtype: Any) -> Any:
    """What is below 1 stays so, as uniform noise must."""
    if not (noise.is_floating_point() and dtype.is_floating_point):
        return noise
    return torch.where(noise < 1, noise.clamp(max=1 - torch.finfo(dtype).eps / 2), noise).to(dtype)


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to("cpu", _plain(value.dtype))
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float32
    return torch.device("cpu") if isinstance(value, torch.device) else value
