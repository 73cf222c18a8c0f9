"""Reads machine code with cuobjdump."""

import re
import subprocess
from dataclasses import dataclass

INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+\s+)?([\w.]+)([^;]*);", re.MULTILINE)


@dataclass
class Instruction:
    address: int
    opcode: str
    operands: str


@dataclass
class Kernel:
    name: str
    code: list[Instruction]

    def count(self, prefix):
        return sum(i.opcode.startswith(prefix) for i in self.code)

    def first(self, *prefixes):
        """The position of the first such instruction, or None."""
        return next((at for at, i in enumerate(self.code) if i.opcode.startswith(prefixes)), None)

    def loops(self):
        """From each backward branch's target to the branch."""
        for branch in self.code:
            target = re.search(r"0x([0-9a-f]+)\s*$", branch.operands)
            if branch.opcode.startswith("BRA") and target and int(target[1], 16) < branch.address:
                body = [i for i in self.code if int(target[1], 16) <= i.address <= branch.address]
                # A barrier's retry is laid out after the kernel's end, and jumps back into the loop.
                if not any(i.opcode == "EXIT" for i in body):
                    yield Kernel(self.name, body)

    def steady_loop(self, mma):
        """The shortest loop that holds MMAs."""
        return min((loop for loop in self.loops() if loop.count(mma)), key=lambda loop: len(loop.code))


def read_kernels(binary, arch):
    dump = subprocess.run(
        ["cuobjdump", "-sass", "-arch", arch, binary], capture_output=True, text=True, check=True
    )
    kernels = []
    for text in dump.stdout.split("Function : ")[1:]:
        code = [Instruction(int(at, 16), opcode, rest) for at, opcode, rest in INSTRUCTION.findall(text)]
        kernels.append(Kernel(text.split()[0], code))
    return kernels
