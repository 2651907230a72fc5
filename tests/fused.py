"""Reads the settings of a product that the compile backend has fused."""


def operations_in(settings):
    steps = settings["epilogue"][1] if "epilogue" in settings else []
    return " ".join(step[1] for step in steps) or settings.get("activation", "")
