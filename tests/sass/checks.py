"""What the machine code must show. Each check is true of a kernel that passes."""

PROXY_FENCE = "FENCE.VIEW.ASYNC"
WGMMA = ("HGMMA", "QGMMA")  # On 16-bit and 8-bit floats.

# By the OMMAs in a step: 64 for a 64x64 warp tile, 32 for a 32x64 one.
MOST_INSTRUCTIONS_PER_OMMA = {64: 2.8, 32: 3.4}


def uses_block_scaled_mma(kernel):
    return kernel.count("OMMA.SF") > 0


def uses_wgmma(kernel):
    return kernel.count(WGMMA) > 0


def has_no_spill(kernel):
    return kernel.first("STL", "LDL") is None


def has_no_call(kernel):
    return kernel.first("CALL") is None


def moves_registers(kernel):
    """ptxas drops setmaxnreg with no more than a notice."""
    return kernel.count("USETMAXREG.TRY_ALLOC") > 0 and kernel.count("USETMAXREG.DEALLOC") > 0


def waits_for_prior_grid(kernel):
    return kernel.count("ACQBULK") > 0


def is_fenced(code, accesses, handovers):
    """Whether a proxy fence lies between each access to shared memory and the next handover to TMA."""
    unfenced = False
    for instruction in code:
        if instruction.opcode.startswith(accesses):
            unfenced = True
        elif instruction.opcode.startswith(PROXY_FENCE):
            unfenced = False
        elif unfenced and instruction.opcode.startswith(handovers):
            return False
    return True


def fences_before_releasing_a_stage(kernel):
    loop = kernel.steady_loop("OMMA")
    # Twice round, since the loads may be in one turn and the release in the next.
    return loop.count("SYNCS.ARRIVE") > 0 and is_fenced(2 * loop.code, ("LDS", "LDSM"), "SYNCS.ARRIVE")


def fences_before_tma_stores(kernel):
    """BAR.ARV hands a box to the store warp."""
    return is_fenced(kernel.code, ("STS", "STSM"), ("UTMASTG", "BAR.ARV"))


def has_a_lean_loop(kernel):
    loop = kernel.steady_loop("OMMA")
    mmas = loop.count("OMMA")
    return len(loop.code) <= MOST_INSTRUCTIONS_PER_OMMA.get(mmas, 0) * mmas


def keeps_wgmma_in_flight(kernel):
    """Where ptxas serialises wgmma, it waits for all of them after each one."""
    waits = [i for i in kernel.steady_loop(WGMMA).code if i.opcode.startswith("WARPGROUP.DEPBAR")]
    return not any(wait.operands.split()[-1] == "0x0" for wait in waits)


def releases_a_stage_a_turn_late(kernel):
    """At the top of the loop, the last turn's loads have all been used. Anywhere else it needs a fence."""
    loop = kernel.steady_loop("HMMA")
    top = loop.code[: loop.first("LDS")]
    return sum(i.opcode.startswith("SYNCS.ARRIVE") for i in top) == loop.count("SYNCS.ARRIVE") == 1
