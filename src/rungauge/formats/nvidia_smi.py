"""What `nvidia-smi -q` says of each GPU, in its text or its XML."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from rungauge.run.benchmark import Accelerator, Slice

BEGINS = re.compile(r"<nvidia_smi_log>|={5,}NVSMI LOG={5,}")
_MODES = {"none": "none", "pass-through": "pass-through", "vgpu": "vgpu"}
_MODES |= dict.fromkeys(("host vgpu", "host vsga"), "vgpu-host")


def _from_text(text: str) -> Element:
    """The tree that its indentation means, with the XML's names."""
    root = Element("log")
    parents = [(-1, root)]
    for row in filter(str.strip, text.splitlines()):
        if row.startswith(("#", "=====")):
            break  # Something else follows the first answer.
        name, _, value = row.partition(" : ")
        depth = len(name) - len(name.lstrip())
        tag = re.sub(r"\W+", "_", re.sub(r"^GPU \w+:.*", "gpu", name.strip())).lower()
        while parents[-1][0] >= depth:
            parents.pop()
        parents.append((depth, element := ElementTree.SubElement(parents[-1][1], tag)))
        element.text = value
    return root


def _text(element: Element, *paths: str) -> str:
    return next((found.strip() for path in paths if (found := element.findtext(path))), "")


def _bytes(element: Element) -> int | None:
    text = _text(element, "fb_memory_usage/total", "shared_fb_memory_usage/total")
    return int(found[1]) << 20 if (found := re.fullmatch(r"([0-9]+) MiB", text)) else None


def _slice(element: Element) -> Slice:
    count = _text(element, ".//multiprocessor_count")
    return Slice(int(count) if count.isdecimal() else None, _bytes(element))


def _accelerator(gpu: Element) -> Accelerator:
    licence = _text(gpu, ".//license_status").lower()
    mig = _text(gpu, "mig_mode/current_mig", "mig_mode/current").lower()
    mode = _MODES.get(_text(gpu, ".//virtualization_mode").lower())
    # Pass-through devices also say "Unlicensed" under some drivers, and lose nothing by it.
    needs_licence = mode == "vgpu" and licence.startswith(("licensed", "unlicensed"))
    return Accelerator(
        name=_text(gpu, "product_name"),
        memory_bytes=_bytes(gpu),
        virtualization=mode,  # type: ignore[arg-type]
        licensed=licence.startswith("licensed") if needs_licence else None,
        mig=mig == "enabled" if mig else None,
        slices=[_slice(element) for element in gpu.iter("mig_device")],
    )


def read(text: str) -> tuple[list[Accelerator], dict[str, str]]:
    """The GPUs, and the driver's versions. Raises ValueError if it is neither form."""
    if not (start := BEGINS.search(text)):
        raise ValueError("it is not the output of nvidia-smi -q")
    try:
        # The declarations before the root are skipped, so no entity can be defined.
        xml = text[start.start() :].partition("</nvidia_smi_log>")[0] + "</nvidia_smi_log>"
        root = (
            ElementTree.fromstring(xml) if start[0][0] == "<" else _from_text(text[start.end() :])
        )
    except ElementTree.ParseError as error:
        raise ValueError(f"its XML is damaged ({error})") from None
    facts = {"driver": _text(root, "driver_version"), "driver's CUDA": _text(root, "cuda_version")}
    return [_accelerator(gpu) for gpu in root.findall("gpu")], facts
