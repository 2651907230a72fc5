"""Runs a product that one of our modules makes as any other within `ported`."""

from collections.abc import Callable, Sequence
from typing import Any

from portable_gemm.frameworks.products import Product
from portable_gemm.frameworks.scope import Scope
from portable_gemm.runtime.selection import current_choice, use


def counted(
    scopes: Sequence[Scope], label: str, product: Product, public: Callable[[Product], Any]
) -> Any:
    """The last scope decides where it runs, and all count it. `public` records gradients."""
    last = scopes[-1]
    product, choice = last.with_precision(product), last.choice or current_choice()
    if last.observer:  # A recorder names the kernel that the product plans, and needs no gradients.
        result = product.run(choice)
    elif choice == current_choice():  # As is usual, and `use` takes time.
        result = public(product)
    else:
        with use(*choice):  # type: ignore[arg-type]
            result = public(product)
    for scope in scopes:
        scope.note(label, product, result, is_ours=True)
    return result
